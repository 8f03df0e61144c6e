transport_add_library_test(close LABELS emulated)
transport_add_library_test(huge TIMEOUT 400)
transport_add_library_test(peers LIBRARIES PkgConfig::SODIUM)
transport_add_library_test(threads LABELS threads)
transport_add_library_test(waiting)

transport_add_subfolders()
