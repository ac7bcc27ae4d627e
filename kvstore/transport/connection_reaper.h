#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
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
    // The limit on connections that are not authenticated. Beyond it, the idlest are closed.
    size_t max_unauthenticated;
    // If not 0, such a connection is closed soon after it has sent more bytes than this.
    uint64_t max_unauthenticated_bytes = 0;
    // The socket pings its connections, so one that stays silent for long is dead.
    bool pings = false;
  };

  // `socket` must outlive this, and not be bound yet.
  ConnectionReaper(zmq::context_t& context, zmq::socket_t& socket, const Limits& limits);
  ~ConnectionReaper();

  // Notes that this connection has passed the handshake. Any thread may call it.
  void MarkAuthenticated(int descriptor);
  bool has_unauthenticated() const { return unauthenticated_.load(std::memory_order_relaxed) > 0; }

 private:
  struct Connection {
    bool authenticated = false;
    bool was_silent = false;
  };

  void Run(zmq::pollitem_t events);
  // The caller of these functions must hold the mutex. TakeEvents returns whether there were any.
  bool TakeEvents();
  void CloseFlooding();
  void CloseMostIdle();
  void CloseSilent();
  void Close(int descriptor);
  void Forget(int descriptor);

  const Limits limits_;
  SocketMonitor monitor_;
  Wakeup stop_;
  Wakeup events_taken_;
  std::mutex mutex_;
  // The open connections, by descriptor.
  std::map<int, Connection> connections_;
  std::atomic<size_t> unauthenticated_ = 0;
  std::thread thread_;
};

}  // namespace kvtrain
