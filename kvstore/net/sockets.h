// Messages over ZeroMQ. A socket belongs to one thread at a time, and none of its calls block.
// Messages may be lost when a connection breaks; the cores notice and repeat them.
#pragma once

#include <future>
#include <optional>
#include <span>
#include <string>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/net/address.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

// Heartbeats have a context, and so an I/O thread, that no tensor can hold up.
// It must outlive its sockets.
class Network {
 public:
  zmq::context_t control;
  zmq::context_t data;
};

struct ListenOptions {
  // Port 0 takes any free one.
  std::string address;
  // Allows addresses other than loopback, although nothing is authenticated or encrypted.
  bool insecure = false;
};

class Listener {
 public:
  static absl::StatusOr<Listener> Open(zmq::context_t& context, const ListenOptions& options);

  // With the port that was taken, and this host's name in place of a wildcard.
  const std::string& address() const { return address_; }

  // The next well-formed message, if one is here. Others are answered with a refusal.
  std::optional<RoutedMessage> Receive();
  void Send(const Route& route, const Message& message);

  zmq::pollitem_t PollItem() { return {socket_.handle(), 0, ZMQ_POLLIN, 0}; }

 private:
  explicit Listener(zmq::context_t& context);

  zmq::socket_t socket_;
  std::string address_;
};

class Dialer {
 public:
  // At most `queue_limit` messages wait for a connection; 0 means no limit.
  Dialer(zmq::context_t& context, std::string address, int queue_limit);

  // Follows the peer if the last lookup of its name shows that it has moved, and starts another.
  // Only the constructor waits for a lookup. Until one succeeds, messages are dropped.
  void Refresh();

  std::optional<absl::StatusOr<Message>> Receive();
  void Send(const Message& message);

  zmq::pollitem_t PollItem() { return {socket_.handle(), 0, ZMQ_POLLIN, 0}; }

 private:
  void Connect(const absl::StatusOr<HostPort>& peer);

  zmq::socket_t socket_;
  std::string address_;
  std::string endpoint_;
  std::future<absl::StatusOr<HostPort>> lookup_;
};

// Lets any thread end another's Poll.
class Wakeup {
 public:
  Wakeup();
  Wakeup(const Wakeup&) = delete;
  Wakeup& operator=(const Wakeup&) = delete;
  ~Wakeup();

  void Signal() const;
  void Clear() const;

  zmq::pollitem_t PollItem() const { return {nullptr, fd_, ZMQ_POLLIN, 0}; }

 private:
  int fd_;
};

// Returns when an item is readable, at the deadline, or early on a signal.
void Poll(std::span<zmq::pollitem_t> items, Time deadline);

inline bool IsReadable(const zmq::pollitem_t& item) { return (item.revents & ZMQ_POLLIN) != 0; }

}  // namespace kvtrain
