#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/router.h"
#include "kvstore/transport/shm/packet_socket.h"

namespace kvtrain {

class ShmListener;
class TlsServer;

// The server's end of the connections from Dialers to one queue, over ZeroMQ or, within a host,
// shared memory. It belongs to one thread at a time, and sending and receiving never block.
class Listener {
 public:
  // Returns the listener of queue 0.
  static absl::StatusOr<Listener> Open(Channel& channel, const ListenOptions& options);
  Listener(Listener&& other) noexcept;
  ~Listener();

  // Returns the listeners of queues 1 to `queues` - 1, which share this one's port. Call it at most
  // once, and before Receive.
  std::vector<Listener> OpenOtherQueues(size_t queues);

  // The address with the port that was bound, and with this host's name in place of a wildcard.
  const std::string& address() const { return router_->address(); }

  // Returns the next message, if one has arrived. A malformed one is answered with a refusal. It
  // may return nothing while a poll item is still readable.
  std::optional<RoutedMessage> Receive();
  void Send(const Route& route, const Message& message);

  zmq::pollitem_t PollItem() { return router_->PollItem(queue_); }
  // On a channel that shares memory, this item must be polled too.
  zmq::pollitem_t SharedPollItem() const;

 private:
  Listener(Channel& channel, std::shared_ptr<Router> router, uint16_t queue, Descriptor shm_socket);

  std::vector<Bytes> ReceiveRouted(bool shared, Route& route);

  Channel& channel_;
  std::shared_ptr<Router> router_;
  uint16_t queue_;
  std::unique_ptr<TlsServer> tls_;
  std::unique_ptr<ShmListener> shm_listener_;
  // By queue. A dialer may learn the number of queues first, and must find its socket open.
  std::vector<Descriptor> shm_sockets_;
  bool shared_first_ = false;
};

}  // namespace kvtrain
