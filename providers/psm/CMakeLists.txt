find_path(PSM2_INCLUDE_DIR psm2_am.h)
find_path(UTHASH_INCLUDE_DIR uthash.h)
if(NOT PSM2_INCLUDE_DIR OR NOT UTHASH_INCLUDE_DIR)
  message(STATUS "Leaving out the psm provider: it needs libpsm2-dev and uthash-dev")
  return()
endif()

# Not linked to libpsm2, which is slow to load and is only wanted where there is an adapter.
transport_add_provider(psm attach.c context.c inbox.c job_key.c library.c link.c port.c send.c tagged.c)
target_include_directories(transport-psm SYSTEM PRIVATE ${PSM2_INCLUDE_DIR} ${UTHASH_INCLUDE_DIR})
target_link_libraries(transport-psm PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
