transport_add_layer(ports module.c plan.c ports.c)
