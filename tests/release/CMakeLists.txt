# What a user gets besides the code. None of it depends on a sanitizer.
if(TRANSPORT_SANITIZE OR NOT TARGET man)
  return()
endif()

foreach(scenario moved_tree fetched_source samples man_pages completion include_check)
  transport_add_test(release_${scenario} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scenarios ${scenario} TIMEOUT 300
    ENVIRONMENT BUILD=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER})
endforeach()
