transport_add_provider(sockets address.c connection.c listener.c provider.c receive.c send.c zero_copy.c)
