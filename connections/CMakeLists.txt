transport_add_layer(connections
  accept.c attempt.c card.c connect.c connection.c diagnosis.c handshake.c link.c liveness.c manager.c retry.c
  shortage.c)
target_link_libraries(transport_connections PRIVATE PkgConfig::SODIUM)
