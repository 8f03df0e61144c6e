transport_add_layer(base error.c log.c)
