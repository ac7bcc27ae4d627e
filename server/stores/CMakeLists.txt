target_sources(kvtrain_server PRIVATE
  dense_store.cc dense_store_writes.cc row_index.cc row_slab.cc row_store.cc row_store_saving.cc
  row_store_writes.cc)
