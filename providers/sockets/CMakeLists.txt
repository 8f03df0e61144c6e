transport_add_provider(sockets address.c connection.c listener.c loan.c method.c provider.c receive.c send.c)
