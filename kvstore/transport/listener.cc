#include "kvstore/transport/listener.h"

#include <cerrno>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/transport/connection_reaper.h"
#include "kvstore/transport/shm/shm_listener.h"
#include "kvstore/transport/tcp_activity.h"
#include "kvstore/transport/zmq_io.h"

namespace kvtrain {
namespace {

constexpr int64_t kMaxControlFrameBytes = 16 << 20;
// What encryption adds to a frame, rounded up.
constexpr int64_t kEncryptionOverheadBytes = 64;
// Binding is retried, since another process may take a free port first.
constexpr int kPortAttempts = 8;

}  // namespace

Listener::Listener(Channel& channel) : socket_(channel.context(), zmq::socket_type::router) {
  socket_.set(zmq::sockopt::linger, kLingerMs);
  // A full ROUTER drops silently. Replies are bounded by the requests that clients may have open.
  socket_.set(zmq::sockopt::sndhwm, 0);
  socket_.set(zmq::sockopt::maxmsgsize, channel.purpose() == Channel::Purpose::kControl
                                            ? kMaxControlFrameBytes
                                            : int64_t{kMaxFrameBytes} + kEncryptionOverheadBytes);
  socket_.set(zmq::sockopt::backlog, kMaxWorkers);
  socket_.set(zmq::sockopt::tcp_keepalive, 1);
  socket_.set(zmq::sockopt::tcp_keepalive_idle, kDeadConnectionSeconds);
  if (channel.purpose() == Channel::Purpose::kControl) return;
  // ZeroMQ's own timeout would cut a slow link, on which a pong waits behind the tensors.
  socket_.set(zmq::sockopt::heartbeat_ivl, kPingIntervalMs);
  socket_.set(zmq::sockopt::heartbeat_timeout, 0);
  // ZeroMQ aborts if it pings a connection that broke while its queue was full. Clients' byte
  // budgets bound the queue instead.
  socket_.set(zmq::sockopt::rcvhwm, 0);
}

Listener::Listener(Listener&& other) noexcept = default;
Listener::~Listener() = default;

absl::StatusOr<Listener> Listener::Open(Channel& channel, const ListenOptions& options) {
  Listener listener(channel);
  const auto bind = [&](const std::string& endpoint) {
    if (zmq_bind(listener.socket_.handle(), endpoint.c_str()) == 0) return absl::OkStatus();
    return Invalid("cannot listen on ", options.address, ": ", zmq_strerror(errno));
  };
  if (IsInProcess(options.address)) {
    KVTRAIN_TRY(bind(options.address));
    listener.address_ = options.address;
    return listener;
  }

  KVTRAIN_ASSIGN(const HostPort asked, HostPort::Parse(options.address));
  KVTRAIN_ASSIGN(const std::string host, ResolveHost(asked.host));
  if (!IsLoopback(host) && channel.has_private_secret()) {
    return Invalid("refusing to listen on ", options.address,
                   " without a secret that other hosts can share; give the job "
                   "a KVTRAIN_SECRET or, on a network that you trust, pass --insecure");
  }
  if (!IsLoopback(host) && !channel.keys() && !options.insecure) {
    return Invalid("refusing to listen on ", options.address,
                   ", where anyone who can reach it could read and change the model; give the job "
                   "a KVTRAIN_SECRET or, on a network that you trust, pass --insecure");
  }
  if (!IsLoopback(host) && channel.uses_passwords()) {
    return Invalid("cannot listen on ", options.address, " in a job that is confined to one host");
  }
  listener.reaper_ = std::make_unique<ConnectionReaper>(
      channel.context(), listener.socket_,
      ConnectionReaper::Limits{.max_unauthenticated = DescriptorLimit() / 4,
                               .pings = channel.purpose() == Channel::Purpose::kData});
  absl::Status listening = absl::UnavailableError("");
  for (int attempt = 0; attempt < kPortAttempts && !listening.ok(); ++attempt) {
    const int port = asked.port == 0 && channel.uses_passwords() ? FreePort() : asked.port;
    if (channel.keys()) channel.Secure(listener.socket_, port);
    listening = bind(TcpEndpoint(listener.socket_, {host, port}));
  }
  KVTRAIN_TRY(listening);
  KVTRAIN_ASSIGN(const HostPort bound,
                 HostPort::Parse(listener.socket_.get(zmq::sockopt::last_endpoint)));
  listener.address_ = HostPort{IsWildcard(host) ? HostName() : asked.host, bound.port}.ToString();
  if (SharedMemory* memory = channel.shared_memory()) {
    listener.shm_listener_ =
        ShmListener::Open(*memory, listener.address_, channel.PasswordFor(listener.address_));
  }
  return listener;
}

zmq::pollitem_t Listener::SharedPollItem() const {
  return {nullptr, shm_listener_ ? shm_listener_->descriptor() : -1, ZMQ_POLLIN, 0};
}

// Leaves `route` empty if no message has arrived.
std::vector<Bytes> Listener::ReceiveRouted(bool shared, Route& route) {
  if (shared) return shm_listener_ ? shm_listener_->Receive(route) : std::vector<Bytes>();
  int source = -1;
  const bool any_unauthenticated = reaper_ && reaper_->has_unauthenticated();
  std::vector<Bytes> parts = ReceiveParts(socket_, any_unauthenticated ? &source : nullptr);
  if (parts.empty()) return parts;
  if (any_unauthenticated) reaper_->MarkAuthenticated(source);
  route.assign(reinterpret_cast<const char*>(parts.front().data()), parts.front().size());
  parts.erase(parts.begin());
  return parts;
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
  if (SendPart(socket_, {route.data(), route.size()}, true)) SendMessage(socket_, message);
}

}  // namespace kvtrain
