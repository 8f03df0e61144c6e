transport_add_provider(scif connect.c library.c link.c port.c transfer.c)
target_link_libraries(transport-scif PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
