transport_add_layer(engine
  bulk.c choice.c conn.c credit.c deliver.c endpoint.c inbound.c lock.c match.c memory.c multi.c op.c
  payload.c peer.c pool.c progress.c receive.c replay.c rma.c rma/arithmetic.c self.c send.c transmit.c)
target_include_directories(transport_engine SYSTEM PUBLIC ${UTHASH_INCLUDE_DIR})
target_link_libraries(transport_engine PRIVATE PkgConfig::SODIUM)
