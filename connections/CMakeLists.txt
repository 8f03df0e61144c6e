transport_add_layer(connections
  accept.c attempt.c card.c cipher.c connect.c connection.c diagnosis.c encryption.c handshake.c key_exchange.c
  link.c liveness.c manager.c noise.c rails.c retry.c
  describe.c incidents.c inspect.c shortage.c)
target_link_libraries(transport_connections PRIVATE PkgConfig::SODIUM)
target_include_directories(transport_connections PRIVATE ${LIBCRYPTO_INCLUDE_DIRS})
