target_sources(kvtrain_kvstore PRIVATE
  address.cc handshake_check.cc network.cc security.cc sockets.cc
  shared/connection.cc shared/doorway.cc shared/envelope.cc shared/packet_socket.cc)
target_link_libraries(kvtrain_kvstore PRIVATE absl::cleanup PkgConfig::sodium)
