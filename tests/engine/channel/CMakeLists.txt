transport_add_library_test(backpressure TIMEOUT 300)
transport_add_library_test(bad_records)
transport_add_library_test(credit TIMEOUT 300)
transport_add_library_test(retransmit ALSO_WITHOUT_THREAD LABELS emulated threads)
transport_add_library_test(stalled_flush)
transport_add_unit_test(wire_format)

# The conformance suite holds under breaks too, but for the rules about timing and about a peer's last messages.
set(rules_under_breaks
  once order stream exchange sizes unequal-limits truncation layouts envelope inject silent unexpected-cap probe
  cancel multi-receive senders model wait threads allocator put-get access remote-put flush atomics contention
  deregister crossed)
list(JOIN rules_under_breaks , rules_under_breaks)
if(TARGET transportctl)
  foreach(real shm sockets)
    transport_add_test(verify_${real}_with_breaks
      COMMAND $<TARGET_FILE:transportctl> verify --small --rules ${rules_under_breaks} $<TARGET_FILE:transport-faulty>
      ENVIRONMENT ${no_site_file} TRANSPORT_LOG=error TRANSPORT_FAULTY_OVER=${real}
                  TRANSPORT_FAULTY_BREAK_EVERY=200 TRANSPORT_FAULTY_STALL_EVERY=100)
  endforeach()
  transport_add_test(verify_encrypted_with_breaks
    COMMAND $<TARGET_FILE:transportctl> verify --encrypt --small --rules once,stream,sizes,layouts,put-get,crossed
            $<TARGET_FILE:transport-faulty>
    ENVIRONMENT ${no_site_file} TRANSPORT_LOG=error TRANSPORT_FAULTY_OVER=sockets
                TRANSPORT_FAULTY_BREAK_EVERY=100 TRANSPORT_FAULTY_STALL_EVERY=100)
endif()
