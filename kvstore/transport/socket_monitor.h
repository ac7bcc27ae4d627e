#pragma once

#include <cstdint>
#include <optional>
#include <zmq.hpp>

namespace kvtrain {

// Reads ZeroMQ's events about a socket's connections. A socket has at most one monitor, and must
// outlive it. Any one thread may read the events, but only the socket's thread may create or
// destroy the monitor.
class SocketMonitor {
 public:
  struct Event {
    // One of ZMQ_EVENT_*.
    uint16_t kind;
    // A connection's descriptor, or an error's number.
    int32_t value;
  };

  SocketMonitor(zmq::context_t& context, zmq::socket_t& watched, int kinds);
  SocketMonitor(const SocketMonitor&) = delete;
  SocketMonitor& operator=(const SocketMonitor&) = delete;
  ~SocketMonitor();

  std::optional<Event> Next();
  zmq::pollitem_t PollItem() { return {events_.handle(), 0, ZMQ_POLLIN, 0}; }

 private:
  void* watched_;
  zmq::socket_t events_;
};

}  // namespace kvtrain
