#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <thread>
#include <zmq.hpp>

#include "kvstore/transport/poll.h"
#include "kvstore/transport/socket_monitor.h"

namespace kvtrain {

// How many file descriptors this process may have open.
size_t DescriptorLimit();

// Closes a listening socket's idle and dead TCP connections, on a thread of its own. ZeroMQ accepts
// every connection, and idle ones would leave the process no descriptors for its files and peers.
class ConnectionReaper {
 public:
  struct Limits {
    // The limit on connections that have not delivered a message. Beyond it, the idlest are closed.
    size_t max_unauthenticated;
    // The socket pings its connections, so one that stays silent for long is dead.
    bool pings = false;
  };

  // `socket` must outlive this, and not be bound yet.
  ConnectionReaper(zmq::context_t& context, zmq::socket_t& socket, const Limits& limits);
  ~ConnectionReaper();

  // Notes that a message has arrived on this connection, which has therefore passed the handshake.
  void MarkAuthenticated(int descriptor);
  bool has_unauthenticated() const { return unauthenticated_.load(std::memory_order_relaxed) > 0; }

 private:
  struct Connection {
    bool authenticated = false;
    bool was_silent = false;
  };

  void Run();
  // The caller of these functions must hold the mutex.
  void TakeEvents();
  void CloseMostIdle();
  void CloseSilent();
  void Close(int descriptor);
  void Forget(int descriptor);

  const Limits limits_;
  SocketMonitor monitor_;
  Wakeup stop_;
  std::mutex mutex_;
  // The open connections, by descriptor.
  std::map<int, Connection> connections_;
  std::atomic<size_t> unauthenticated_ = 0;
  std::thread thread_;
};

}  // namespace kvtrain
