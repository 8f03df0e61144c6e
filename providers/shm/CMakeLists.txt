transport_add_provider(shm notes.c polling.c ring.c shm.c stores.c windows.c)
