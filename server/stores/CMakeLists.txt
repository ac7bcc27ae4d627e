target_sources(kvtrain_server PRIVATE
  dense_store.cc row_index.cc row_slab.cc row_store.cc row_store_saving.cc)
