target_sources(kvtrain_kvstore PRIVATE address.cc sockets.cc)
