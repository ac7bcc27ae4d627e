kvtrain_library(server
  SOURCES
    crew.cc
    partition.cc
    reply_box.cc
    rounds.cc
    server.cc
    server_core.cc
    stores/dense_store.cc
    stores/row_slab.cc
    stores/row_store.cc
  PUBLIC kvtrain::internals)
