transport_add_layer(base copy.c descriptors.c error.c event_loop.c lock.c log.c memory_watch.c pool.c sandbox.c thread.c)
