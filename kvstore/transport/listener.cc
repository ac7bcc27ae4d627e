#include "kvstore/transport/listener.h"

#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/transport/shm/shm_listener.h"
#include "kvstore/transport/tls_server.h"
#include "kvstore/transport/zmq_io.h"

namespace kvtrain {

absl::StatusOr<Listener> Listener::Open(Channel& channel, const ListenOptions& options) {
  if (channel.uses_tls() && !channel.tls().ok()) {
    return absl::InternalError("OpenSSL, as it is configured, has no TLS 1.3 with AES-GCM");
  }
  KVTRAIN_ASSIGN(std::shared_ptr<Router> router, Router::Open(channel, options));
  std::vector<Descriptor> shm_sockets(kMaxQueues);
  if (channel.shared_memory() != nullptr && !IsInProcess(options.address)) {
    for (size_t queue = 0; queue < kMaxQueues; ++queue) {
      shm_sockets[queue] =
          ListenForPackets(SharedConnection::SocketNameOf(router->address(), queue));
    }
  }
  Listener listener(channel, std::move(router), 0, std::move(shm_sockets.front()));
  listener.shm_sockets_ = std::move(shm_sockets);
  return listener;
}

Listener::Listener(Channel& channel, std::shared_ptr<Router> router, uint16_t queue,
                   Descriptor shm_socket)
    : channel_(channel), router_(std::move(router)), queue_(queue) {
  if (channel.uses_tls() && !IsInProcess(address())) {
    tls_ = std::make_unique<TlsServer>(channel.tls(), *router_, queue);
  }
  if (!shm_socket.valid()) return;
  shm_listener_ = ShmListener::Open(*channel.shared_memory(), channel.PasswordFor(address()),
                                    std::move(shm_socket));
}

Listener::Listener(Listener&& other) noexcept = default;
Listener::~Listener() = default;

std::vector<Listener> Listener::OpenOtherQueues(size_t queues) {
  router_->Divide(queues);
  std::vector<Listener> others;
  for (size_t queue = 1; queue < queues; ++queue) {
    Listener other(channel_, router_, static_cast<uint16_t>(queue), std::move(shm_sockets_[queue]));
    others.push_back(std::move(other));
  }
  shm_sockets_.clear();
  return others;
}

zmq::pollitem_t Listener::SharedPollItem() const {
  return {nullptr, shm_listener_ ? shm_listener_->descriptor() : -1, ZMQ_POLLIN, 0};
}

// Leaves `route` empty if no message has arrived.
std::vector<Bytes> Listener::ReceiveRouted(bool shared, Route& route) {
  if (shared) return shm_listener_ ? shm_listener_->Receive(route) : std::vector<Bytes>();
  std::optional<Router::Arrival> arrival = router_->Receive(queue_);
  if (!arrival) return {};
  if (tls_) {
    std::vector<Bytes> parts = tls_->Take(*arrival);
    if (!parts.empty()) route = std::move(arrival->route);
    return parts;
  }
  route = std::move(arrival->route);
  if (channel_.purpose() == Channel::Purpose::kControl) return std::move(arrival->frames);
  return Unpack(std::span(arrival->frames).subspan(1));
}

std::optional<RoutedMessage> Listener::Receive() {
  Route route;
  shared_first_ = !shared_first_;
  bool shared = shared_first_;
  std::vector<Bytes> parts = ReceiveRouted(shared, route);
  if (route.empty()) {
    shared = !shared;
    parts = ReceiveRouted(shared, route);
  }
  if (route.empty()) return std::nullopt;
  absl::StatusOr<Message> message = ParseParts(std::move(parts));
  if (message.ok()) return RoutedMessage{std::move(route), *std::move(message), shared};
  // Returning here keeps a flood of malformed messages from starving the caller's timers.
  Send(route, Refusal(message.status()));
  return std::nullopt;
}

void Listener::Send(const Route& route, const Message& message) {
  if (shm_listener_ && shm_listener_->Send(route, message)) return;
  if (tls_) return tls_->Send(route, message);
  if (channel_.purpose() == Channel::Purpose::kControl) return router_->Send(route, message);
  router_->Send(route, {queue_}, PackForZmq(message, address()));
}

}  // namespace kvtrain
