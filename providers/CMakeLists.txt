transport_add_subfolders()
