# Benchmarks of single providers. They use the tests' harness, so tests/CMakeLists.txt adds this folder.
if(TARGET transport-psm)
  find_library(PSM2_LIBRARY psm2 REQUIRED)
  add_executable(psm-bench psm.c)
  target_link_libraries(psm-bench PRIVATE test_support ${PSM2_LIBRARY})
endif()

if(TARGET verbs_harness)
  foreach(program connection_rate link_rate)
    add_executable(verbs_${program} verbs/${program}.c)
    target_link_libraries(verbs_${program} PRIVATE verbs_harness)
  endforeach()
endif()
