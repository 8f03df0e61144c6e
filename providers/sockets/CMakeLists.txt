transport_add_provider(sockets address.c backlog.c candidates.c connect.c connection.c exit.c greeting.c interfaces.c
  listener.c provider.c proxy.c race.c receive.c route.c send.c silence.c zero_copy.c)
target_link_libraries(transport-sockets PRIVATE Threads::Threads)
