transport_add_provider(sockets address.c backlog.c connection.c exit.c listener.c provider.c receive.c send.c zero_copy.c)
target_link_libraries(transport-sockets PRIVATE Threads::Threads)
