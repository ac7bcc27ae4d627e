#include "kvstore/transport/router.h"

#include <array>
#include <cerrno>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/transport/connection_reaper.h"
#include "kvstore/transport/signal_free_thread.h"
#include "kvstore/transport/tcp_activity.h"
#include "kvstore/transport/zmq_io.h"

namespace kvtrain {
namespace {

constexpr int64_t kMaxControlFrameBytes = 16 << 20;
// An encrypted message is one ZeroMQ frame, with its header and its smaller frames.
constexpr int64_t kMaxDataFrameBytes = int64_t{kMaxFrameBytes} + (64 << 20);
// Ample for the handshakes of ZeroMQ and of TLS.
constexpr uint64_t kMaxHandshakeBytes = 64 << 10;
// Binding is retried, since another process may take a free port first.
constexpr int kPortAttempts = 8;

absl::Status CheckMayListen(const Channel& channel, const ListenOptions& options,
                            const std::string& host) {
  if (IsLoopback(host)) return absl::OkStatus();
  if (channel.has_private_secret()) {
    return Invalid("refusing to listen on ", options.address,
                   " without a secret that other hosts can share; give the job "
                   "a KVTRAIN_SECRET or, on a network that you trust, pass --insecure");
  }
  if (!channel.keys() && !options.insecure) {
    return Invalid("refusing to listen on ", options.address,
                   ", where anyone who can reach it could read and change the model; give the job "
                   "a KVTRAIN_SECRET or, on a network that you trust, pass --insecure");
  }
  if (channel.uses_passwords()) {
    return Invalid("cannot listen on ", options.address, " in a job that is confined to one host");
  }
  return absl::OkStatus();
}

}  // namespace

Router::Router(Channel& channel)
    : encrypts_(channel.uses_tls()), socket_(channel.context(), zmq::socket_type::router) {
  const bool is_control = channel.purpose() == Channel::Purpose::kControl;
  socket_.set(zmq::sockopt::linger, kLingerMs);
  // A full ROUTER drops silently. Replies are bounded by the requests that clients may have open.
  socket_.set(zmq::sockopt::sndhwm, 0);
  socket_.set(zmq::sockopt::maxmsgsize, is_control ? kMaxControlFrameBytes : kMaxDataFrameBytes);
  socket_.set(zmq::sockopt::backlog, kMaxWorkers);
  socket_.set(zmq::sockopt::tcp_keepalive, 1);
  socket_.set(zmq::sockopt::tcp_keepalive_idle, kDeadConnectionSeconds);
  if (is_control) return;
  // ZeroMQ's own timeout would cut a slow link, on which a pong waits behind the tensors.
  socket_.set(zmq::sockopt::heartbeat_ivl, kPingIntervalMs);
  socket_.set(zmq::sockopt::heartbeat_timeout, 0);
  // ZeroMQ aborts if it pings a connection that broke while its queue was full. Clients' byte
  // budgets bound the queue instead.
  socket_.set(zmq::sockopt::rcvhwm, 0);
}

Router::~Router() {
  stop_.Signal();
  if (dispatcher_.joinable()) dispatcher_.join();
}

absl::StatusOr<std::unique_ptr<Router>> Router::Open(Channel& channel,
                                                     const ListenOptions& options) {
  std::unique_ptr<Router> router(new Router(channel));
  zmq::socket_t& socket = router->socket_;
  const auto bind = [&](const std::string& endpoint) {
    if (zmq_bind(socket.handle(), endpoint.c_str()) == 0) return absl::OkStatus();
    return Invalid("cannot listen on ", options.address, ": ", zmq_strerror(errno));
  };
  if (IsInProcess(options.address)) {
    KVTRAIN_TRY(bind(options.address));
    router->address_ = options.address;
    return router;
  }

  KVTRAIN_ASSIGN(const HostPort asked, HostPort::Parse(options.address));
  KVTRAIN_ASSIGN(const std::string host, ResolveHost(asked.host));
  KVTRAIN_TRY(CheckMayListen(channel, options, host));
  router->reaper_ = std::make_unique<ConnectionReaper>(
      channel.context(), socket,
      ConnectionReaper::Limits{
          .max_unauthenticated = DescriptorLimit() / 4,
          .max_unauthenticated_bytes = channel.uses_tls() ? kMaxHandshakeBytes : 0,
          .pings = channel.purpose() == Channel::Purpose::kData});
  absl::Status listening = absl::UnavailableError("");
  for (int attempt = 0; attempt < kPortAttempts && !listening.ok(); ++attempt) {
    const int port = asked.port == 0 && channel.uses_passwords() ? FreePort() : asked.port;
    if (channel.keys()) channel.Secure(socket, port);
    listening = bind(TcpEndpoint(socket, {host, port}));
  }
  KVTRAIN_TRY(listening);
  KVTRAIN_ASSIGN(const HostPort bound, HostPort::Parse(socket.get(zmq::sockopt::last_endpoint)));
  router->address_ = HostPort{IsWildcard(host) ? HostName() : asked.host, bound.port}.ToString();
  return router;
}

void Router::Divide(size_t queues) {
  if (queues == 1) return;
  while (inboxes_.size() < queues) inboxes_.emplace_back();
  dispatcher_ = SignalFreeThread(&Router::Dispatch, this, SignalItemOf(socket_));
}

void Router::Dispatch(zmq::pollitem_t socket_signal) {
  std::array items = {stop_.PollItem(), has_input_.PollItem(), socket_signal};
  for (; !IsReadable(items[0]); Poll(items, kNever)) {
    if (IsReadable(items[1])) has_input_.Clear();
    while (std::optional<Arrival> arrival = ReceiveFromSocket()) {
      const size_t queue = Label::Read(arrival->frames.front()).value_or(Label()).queue;
      // The first queue refuses what belongs to none.
      Inbox& inbox = inboxes_[queue < inboxes_.size() ? queue : 0];
      std::unique_lock lock(inbox.mutex);
      const bool was_empty = inbox.arrivals.empty();
      inbox.arrivals.push_back(*std::move(arrival));
      lock.unlock();
      if (was_empty) inbox.wakeup.Signal();
    }
  }
}

std::optional<Router::Arrival> Router::ReceiveFromSocket() {
  const bool marks = !encrypts_ && reaper_ && reaper_->has_unauthenticated();
  Arrival arrival;
  {
    const std::lock_guard lock(mutex_);
    arrival.frames = ReceiveParts(socket_, marks || encrypts_ ? &arrival.descriptor : nullptr);
  }
  if (arrival.frames.size() < 2) return std::nullopt;
  if (marks) MarkAuthenticated(arrival.descriptor);
  const Bytes& route = arrival.frames.front();
  arrival.route.assign(reinterpret_cast<const char*>(route.data()), route.size());
  arrival.frames.erase(arrival.frames.begin());
  return arrival;
}

std::optional<Router::Arrival> Router::Receive(size_t queue) {
  if (inboxes_.empty()) return ReceiveFromSocket();
  Inbox& inbox = inboxes_[queue];
  const std::lock_guard lock(inbox.mutex);
  if (inbox.arrivals.empty()) {
    inbox.wakeup.Clear();
    return std::nullopt;
  }
  Arrival arrival = std::move(inbox.arrivals.front());
  inbox.arrivals.pop_front();
  return arrival;
}

zmq::pollitem_t Router::PollItem(size_t queue) {
  if (inboxes_.empty()) return {socket_.handle(), 0, ZMQ_POLLIN, 0};
  return inboxes_[queue].wakeup.PollItem();
}

void Router::Send(const Route& route, const Message& message) {
  const std::lock_guard lock(mutex_);
  if (SendPart(socket_, {route.data(), route.size()}, true)) SendMessage(socket_, message);
}

void Router::Send(const Route& route, const Label& label, std::span<const Bytes> pieces) {
  const std::lock_guard lock(mutex_);
  if (SendPart(socket_, {route.data(), route.size()}, true)) SendLabelled(socket_, label, pieces);
  // Sending may have taken the signal that the dispatcher waits for.
  if (!inboxes_.empty() && MayHaveEvent(socket_, ZMQ_POLLIN)) has_input_.Signal();
}

void Router::MarkAuthenticated(int descriptor) { reaper_->MarkAuthenticated(descriptor); }

}  // namespace kvtrain
