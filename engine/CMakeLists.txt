transport_add_layer(engine
  completion.c dispatch.c endpoint.c goodbye.c payload.c peer.c peer_state.c progress.c progress_thread.c request.c
  self.c takeover.c wait.c
  channel/ack.c channel/channel.c channel/deferred.c channel/receive.c channel/retransmit.c channel/send.c
  channel/shutdown.c
  tag/credit.c tag/deliver.c tag/match.c tag/multi_receive.c tag/protocol.c tag/rail.c tag/receive.c
  tag/rendezvous.c tag/send.c tag/stripe_receive.c tag/stripe_send.c tag/throttle.c tag/unexpected.c
  observe/ages.c observe/directory.c observe/inspect.c observe/report.c observe/report_file.c
  rma/allocation.c rma/arithmetic.c rma/direct.c rma/grant.c rma/origin.c rma/region.c rma/target.c)
target_include_directories(transport_engine SYSTEM PUBLIC ${UTHASH_INCLUDE_DIR})
target_link_libraries(transport_engine PRIVATE PkgConfig::SODIUM)
