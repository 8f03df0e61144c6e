transport_add_provider(scif library.c link.c port.c transfer.c)
target_link_libraries(transport-scif PRIVATE ${CMAKE_DL_LIBS})
