target_sources(kvtrain_kvstore PRIVATE
  address.cc connection_reaper.cc handshake_check.cc network.cc security.cc silence_watch.cc
  socket_monitor.cc sockets.cc tcp_activity.cc
  shared/connection.cc shared/doorway.cc shared/envelope.cc shared/packet_socket.cc)
target_link_libraries(kvtrain_kvstore PRIVATE absl::cleanup PkgConfig::sodium)
