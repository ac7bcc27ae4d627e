#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/network.h"
#include "kvstore/transport/poll.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

class ConnectionReaper;
class ShmListener;

struct ListenOptions {
  // Port 0 takes any free one.
  std::string address;
  // Allows addresses other than loopback even on a channel that has no keys.
  bool insecure = false;
};

// The server's end of the connections from Dialers, over ZeroMQ or, within a host, shared memory.
// It belongs to one thread at a time, and sending and receiving never block.
class Listener {
 public:
  static absl::StatusOr<Listener> Open(Channel& channel, const ListenOptions& options);
  Listener(Listener&& other) noexcept;
  ~Listener();

  // The address with the port that was bound, and with this host's name in place of a wildcard.
  const std::string& address() const { return address_; }

  // Returns the next message, if one has arrived. A malformed one is answered with a refusal.
  std::optional<RoutedMessage> Receive();
  void Send(const Route& route, const Message& message);

  zmq::pollitem_t PollItem() { return {socket_.handle(), 0, ZMQ_POLLIN, 0}; }
  // On a channel that shares memory, this item must be polled too.
  zmq::pollitem_t SharedPollItem() const;

 private:
  explicit Listener(Channel& channel);

  std::vector<Bytes> ReceiveRouted(bool shared, Route& route);

  zmq::socket_t socket_;
  std::unique_ptr<ConnectionReaper> reaper_;
  std::unique_ptr<ShmListener> shm_listener_;
  bool shared_first_ = false;
  std::string address_;
};

}  // namespace kvtrain
