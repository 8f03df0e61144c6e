pkg_check_modules(LIBFABRIC IMPORTED_TARGET GLOBAL libfabric>=1.17)
find_path(OFI_PROVIDER_HEADERS rdma/providers/fi_prov.h HINTS ${LIBFABRIC_INCLUDEDIR})
if(NOT LIBFABRIC_FOUND OR NOT OFI_PROVIDER_HEADERS)
  message(STATUS "Leaving out the libfabric provider: libfabric is absent (libfabric-dev)")
  return()
endif()

add_library(transport-fi MODULE
  atomics.c av.c counter.c cq.c domain.c endpoint.c eq.c fabric.c info.c messages.c operation.c
  pollset.c region.c rma.c wait.c
  workarounds/library.c workarounds/mpich.c workarounds/openmpi.c workarounds/openmpi_accumulate.c
  workarounds/openmpi_dynamic.c workarounds/openmpi_idup.c workarounds/openmpi_threads.c
  workarounds/openmpi_windows.c ../idup/idup.c)
target_link_libraries(transport-fi PRIVATE transport PkgConfig::LIBFABRIC Threads::Threads ${CMAKE_DL_LIBS})
# libfabric's tables fix the signatures.
target_compile_options(transport-fi PRIVATE -Wno-unused-parameter)
transport_optimise(transport-fi)
# libfabric unloads its providers, but endpoints that were left open and fork handlers outlive that.
target_link_options(transport-fi PRIVATE LINKER:-z,nodelete)
set_target_properties(transport-fi PROPERTIES
  C_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../.."
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${TRANSPORT_MODULE_DIR}/ofi)
install(TARGETS transport-fi LIBRARY DESTINATION ${TRANSPORT_MODULE_DIR}/ofi COMPONENT ofi)
