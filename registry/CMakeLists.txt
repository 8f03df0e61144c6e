transport_add_layer(registry context.c module.c plan.c ports.c)
