transport_add_provider(shm
  bulk.c control.c cooperative.c direct.c doorbell.c exports.c link.c memory_file.c pool.c provider.c receive.c
  segment.c send.c setup.c stores.c)
