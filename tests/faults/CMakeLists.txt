set(no_site_file TRANSPORT_CONF=/dev/null)

transport_add_provider(faulty NO_INSTALL faulty.c)
target_compile_definitions(transport-faulty PRIVATE REAL_MODULES="${PROJECT_BINARY_DIR}/${TRANSPORT_MODULE_DIR}")
target_link_libraries(transport-faulty PRIVATE ${CMAKE_DL_LIBS})

transport_add_cmocka_test(breaks SOURCES test_breaks.c traffic.c LIBRARIES test_support
  ENVIRONMENT ${no_site_file})
transport_add_cmocka_test(nonsense SOURCES test_nonsense.c LIBRARIES test_support ENVIRONMENT ${no_site_file})
transport_add_cmocka_test(scarcity SOURCES test_scarcity.c scarcity.c LIBRARIES test_support ${CMAKE_DL_LIBS}
  ENVIRONMENT ${no_site_file})
set_target_properties(test_scarcity PROPERTIES ENABLE_EXPORTS ON)

# The conformance suite holds under breaks too, but for the rules about timing and about a peer's last words.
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
endif()
