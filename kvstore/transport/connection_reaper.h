#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <thread>
#include <zmq.hpp>

#include "kvstore/transport/socket_monitor.h"
#include "kvstore/transport/sockets.h"

namespace kvtrain {

// How many descriptors this process may have open.
size_t DescriptorLimit();

// Closes a listening socket's useless TCP connections, on a thread of its own. ZeroMQ accepts all
// that come, and idle ones would leave the process no descriptors for its files and its peers.
class ConnectionReaper {
 public:
  struct Limits {
    // Of connections that have brought no message. Beyond it, the most idle of them are closed.
    size_t max_unproven;
    // The socket pings its connections, so one that brings no byte for long is dead.
    bool pings = false;
  };

  // `socket` must outlive this, and not be bound yet.
  ConnectionReaper(zmq::context_t& context, zmq::socket_t& socket, const Limits& limits);
  ~ConnectionReaper();

  // A message has come by this connection, which has therefore passed the handshake.
  void Prove(int descriptor);
  bool has_unproven() const { return unproven_.load(std::memory_order_relaxed) > 0; }

 private:
  struct Connection {
    bool proven = false;
    bool was_silent = false;
  };

  void Run();
  // These need the mutex.
  void TakeEvents();
  void CloseMostIdle();
  void CloseSilent();
  void Close(int descriptor);
  void Forget(int descriptor);

  const Limits limits_;
  SocketMonitor monitor_;
  Wakeup stop_;
  std::mutex mutex_;
  // By descriptor.
  std::map<int, Connection> connections_;
  std::atomic<size_t> unproven_ = 0;
  std::thread thread_;
};

}  // namespace kvtrain
