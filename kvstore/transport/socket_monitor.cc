#include "kvstore/transport/socket_monitor.h"

#include <atomic>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "kvstore/transport/zmq_io.h"

namespace kvtrain {

SocketMonitor::SocketMonitor(zmq::context_t& context, zmq::socket_t& watched, int kinds)
    : watched_(watched.handle()), events_(context, zmq::socket_type::pair) {
  static std::atomic<uint64_t> count = 0;
  const std::string endpoint = absl::StrCat("inproc://monitor.", count++);
  zmq_socket_monitor(watched_, endpoint.c_str(), kinds);
  // ZeroMQ's thread would block on a full queue, or on one without a reader.
  events_.set(zmq::sockopt::rcvhwm, 0);
  events_.connect(endpoint);
}

SocketMonitor::~SocketMonitor() { zmq_socket_monitor(watched_, nullptr, 0); }

zmq::pollitem_t SocketMonitor::SignalItem() { return SignalItemOf(events_); }

std::optional<SocketMonitor::Event> SocketMonitor::Next() {
  zmq::message_t frame;
  // An event is a frame of its kind and value, and then one of its endpoint.
  do {
    if (zmq_msg_recv(frame.handle(), events_.handle(), ZMQ_DONTWAIT) < 0) return std::nullopt;
  } while (!frame.more());
  Event event{};
  std::memcpy(&event.kind, frame.data(), sizeof(event.kind));
  std::memcpy(&event.value, frame.data<char>() + sizeof(event.kind), sizeof(event.value));
  return event;
}

}  // namespace kvtrain
