transport_add_layer(base copy.c descriptors.c error.c event_loop.c launcher.c lock.c log.c memory_watch.c pool.c
  process_memory.c sandbox.c thread.c)
