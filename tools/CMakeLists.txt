pkg_check_modules(JANSSON IMPORTED_TARGET GLOBAL jansson)
if(NOT JANSSON_FOUND)
  message(STATUS "Leaving out transportctl: jansson is absent (libjansson-dev)")
  return()
endif()

add_executable(transportctl
  transportctl.c output.c survey.c
  info.c
  check.c
  doctor/adapters.c doctor/configuration.c doctor/doctor.c doctor/interfaces.c doctor/intel_mpi.c doctor/mpi.c doctor/process.c
  doctor/network_limits.c
  ping.c
  report/html.c report/jobs.c report/read.c report/report.c report/sum.c report/tables.c
  status/gather.c status/status.c status/waits.c
  run/choices.c run/components.c run/conflicts.c run/forward.c run/hosts.c run/libfabric.c run/programs.c run/recognise.c run/run.c
  run/options.c run/print.c run/settings.c run/site_default.c run/text.c ../mpi/selection/choice.c
  mesh/judge.c mesh/measure.c mesh/mesh.c mesh/pmi.c
  verify/verify.c verify/trial.c verify/side.c verify/data.c verify/rules_link.c verify/rules_sizes.c
  verify/rules_sends.c verify/rules_matching.c verify/rules_model.c verify/rules_waiting.c
  verify/rules_memory.c verify/rules_one_sided.c verify/rules_peers.c
)
target_link_libraries(transportctl PRIVATE transport PkgConfig::JANSSON Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(transportctl PRIVATE ${PROJECT_SOURCE_DIR})
transport_install_program(transportctl)

get_property(checksum GLOBAL PROPERTY FITTING_LIBMPI_SHA256)
set_source_files_properties(run/components.c PROPERTIES COMPILE_DEFINITIONS FITTING_LIBMPI_SHA256="${checksum}")

target_link_libraries(transportctl PRIVATE PkgConfig::SODIUM m)
pkg_check_modules(PMIX IMPORTED_TARGET pmix)
if(PMIX_FOUND)
  target_sources(transportctl PRIVATE mesh/pmix.c)
  target_compile_definitions(transportctl PRIVATE HAVE_PMIX)
  target_link_libraries(transportctl PRIVATE PkgConfig::PMIX)
else()
  message(STATUS "Leaving out `transportctl mesh` under Open MPI's launchers: PMIx is absent (libpmix-dev)")
endif()
