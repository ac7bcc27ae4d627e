kvtrain_library(server
  SOURCES
    crew.cc
    partition.cc
    reply_box.cc
    rounds.cc
    server.cc
    server_core.cc
  PUBLIC kvtrain::internals)
add_subdirectory(checkpoint)
add_subdirectory(stores)
