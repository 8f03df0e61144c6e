transport_add_layer(base descriptors.c error.c log.c)
