# Runs the conformance suite, `transportctl verify`, as the test verify_NAME.
function(transport_add_conformance_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAUNCHER;ARGUMENTS;LABELS;ENVIRONMENT")
  if(TARGET transportctl)
    transport_add_test(verify_${name} COMMAND ${arg_LAUNCHER} $<TARGET_FILE:transportctl> verify ${arg_ARGUMENTS}
      TIMEOUT 300 LABELS ${arg_LABELS} ENVIRONMENT ${no_site_file} ${arg_ENVIRONMENT})
  endif()
endfunction()

transport_add_subfolders()
