transport_add_layer(ports module.c plan.c ports.c)
transport_add_layer(registry
  answer.c attempt.c card.c channel.c dial.c events.c greeting.c host.c liaison.c outlook.c registry.c
  report.c)
target_link_libraries(transport_registry PRIVATE PkgConfig::SODIUM)
