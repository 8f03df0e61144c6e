transport_add_layer(base copy.c descriptors.c error.c log.c)
