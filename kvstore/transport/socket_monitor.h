#pragma once

#include <cstdint>
#include <optional>
#include <zmq.hpp>

namespace kvtrain {

// Reads ZeroMQ's events about a socket's connections. A socket has at most one monitor, and must
// outlive it. One thread at a time may read the events, but only the socket's thread may create or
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
  // As SignalItemOf, for the events.
  zmq::pollitem_t SignalItem();

 private:
  void* watched_;
  zmq::socket_t events_;
};

}  // namespace kvtrain
