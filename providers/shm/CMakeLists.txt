transport_add_provider(shm assist.c notes.c polling.c ring.c shm.c stores.c windows.c)
