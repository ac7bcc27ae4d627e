#include "kvstore/net/sockets.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/net/address.h"

namespace kvtrain {
namespace {

// Lets a last message, such as the cause of a failure, leave before its socket closes.
constexpr int kLingerMs = 200;
constexpr int kReconnectMs = 20;
constexpr int kSlowestReconnectMs = 500;
// Up to this size a copy is cheaper than sharing.
constexpr size_t kMostCopiedBytes = 1024;

zmq::message_t ToZmq(const Bytes& frame) {
  if (frame.size() <= kMostCopiedBytes) return {frame.data(), frame.size()};
  const auto release = [](void* /*data*/, void* owner) { delete static_cast<Bytes*>(owner); };
  return {const_cast<std::byte*>(frame.data()), frame.size(), release, new Bytes(frame)};
}

bool SendPart(zmq::socket_t& socket, zmq::message_t part, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  while (zmq_msg_send(part.handle(), socket.handle(), flags) < 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

void SendMessage(zmq::socket_t& socket, const Message& message) {
  zmq::message_t header(message.header.ByteSizeLong());
  message.header.SerializeWithCachedSizesToArray(header.data<uint8_t>());
  if (!SendPart(socket, std::move(header), !message.frames.empty())) return;
  for (size_t i = 0; i < message.frames.size(); ++i) {
    if (!SendPart(socket, ToZmq(message.frames[i]), i + 1 < message.frames.size())) return;
  }
}

// All parts of the next message, or none.
std::vector<Bytes> ReceiveParts(zmq::socket_t& socket) {
  std::vector<Bytes> parts;
  for (bool more = true; more;) {
    zmq::message_t received;
    if (zmq_msg_recv(received.handle(), socket.handle(), ZMQ_DONTWAIT) < 0) {
      if (errno == EINTR) continue;
      return {};
    }
    more = received.more();
    const auto part = std::make_shared<zmq::message_t>(std::move(received));
    parts.emplace_back(part, part->data(), part->size());
  }
  return parts;
}

// The header is parts[first].
absl::StatusOr<Message> ParseParts(std::vector<Bytes> parts, ptrdiff_t first) {
  if (std::ssize(parts) <= first) return Invalid("the message has no header");
  const Bytes header = std::move(parts[first]);
  parts.erase(parts.begin(), parts.begin() + first + 1);
  return ParseMessage(header, std::move(parts));
}

std::string TcpEndpoint(zmq::socket_t& socket, const HostPort& numeric) {
  socket.set(zmq::sockopt::ipv6, absl::StrContains(numeric.host, ':'));
  return "tcp://" + numeric.ToString();
}

}  // namespace

Listener::Listener(zmq::context_t& context) : socket_(context, zmq::socket_type::router) {
  socket_.set(zmq::sockopt::linger, kLingerMs);
  // A full ROUTER drops silently. Replies are bounded by the requests that clients may have open.
  socket_.set(zmq::sockopt::sndhwm, 0);
  socket_.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(kMostFrameBytes));
  socket_.set(zmq::sockopt::backlog, kMostWorkers);
}

absl::StatusOr<Listener> Listener::Open(zmq::context_t& context, const ListenOptions& options) {
  Listener listener(context);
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
  if (!IsLoopback(host) && !options.insecure) {
    return Invalid("refusing to listen on ", options.address,
                   ", where anyone who can reach it could read and change the model; on a network "
                   "that you trust, pass --insecure");
  }
  KVTRAIN_TRY(bind(TcpEndpoint(listener.socket_, {host, asked.port})));
  KVTRAIN_ASSIGN(const HostPort bound,
                 HostPort::Parse(listener.socket_.get(zmq::sockopt::last_endpoint)));
  listener.address_ = HostPort{IsWildcard(host) ? HostName() : asked.host, bound.port}.ToString();
  return listener;
}

std::optional<RoutedMessage> Listener::Receive() {
  std::vector<Bytes> parts = ReceiveParts(socket_);
  if (parts.empty()) return std::nullopt;
  Route route(reinterpret_cast<const char*>(parts[0].data()), parts[0].size());
  absl::StatusOr<Message> message = ParseParts(std::move(parts), 1);
  if (message.ok()) return RoutedMessage{std::move(route), *std::move(message)};
  // Returning, not reading on, keeps a flood of these from starving the caller's timers.
  Send(route, Refusal(message.status()));
  return std::nullopt;
}

void Listener::Send(const Route& route, const Message& message) {
  if (SendPart(socket_, {route.data(), route.size()}, true)) SendMessage(socket_, message);
}

Dialer::Dialer(zmq::context_t& context, std::string address, int queue_limit)
    : socket_(context, zmq::socket_type::dealer), address_(std::move(address)) {
  socket_.set(zmq::sockopt::linger, kLingerMs);
  socket_.set(zmq::sockopt::sndhwm, queue_limit);
  socket_.set(zmq::sockopt::rcvhwm, 0);
  socket_.set(zmq::sockopt::reconnect_ivl, kReconnectMs);
  socket_.set(zmq::sockopt::reconnect_ivl_max, kSlowestReconnectMs);
  Refresh();
}

// ZeroMQ would resolve a name on its I/O thread, and stall every socket while it waited.
void Dialer::Refresh() {
  std::string endpoint = address_;
  if (!IsInProcess(address_)) {
    const absl::StatusOr<HostPort> peer = HostPort::Parse(address_);
    const absl::StatusOr<std::string> host = peer.ok() ? ResolveHost(peer->host) : peer.status();
    if (!host.ok()) return;
    endpoint = TcpEndpoint(socket_, {*host, peer->port});
  }
  if (endpoint == endpoint_) return;
  if (!endpoint_.empty()) zmq_disconnect(socket_.handle(), endpoint_.c_str());
  endpoint_ = zmq_connect(socket_.handle(), endpoint.c_str()) == 0 ? endpoint : "";
}

std::optional<absl::StatusOr<Message>> Dialer::Receive() {
  std::vector<Bytes> parts = ReceiveParts(socket_);
  if (parts.empty()) return std::nullopt;
  return ParseParts(std::move(parts), 0);
}

void Dialer::Send(const Message& message) { SendMessage(socket_, message); }

Wakeup::Wakeup() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

Wakeup::~Wakeup() { close(fd_); }

void Wakeup::Signal() const { eventfd_write(fd_, 1); }

void Wakeup::Clear() const {
  eventfd_t count = 0;
  eventfd_read(fd_, &count);
}

void Poll(std::span<zmq::pollitem_t> items, Time deadline) {
  const Time now = Clock::now();
  const Duration wait = std::clamp(deadline, now, now + std::chrono::hours(1)) - now;
  zmq_poll(items.data(), static_cast<int>(items.size()),
           std::chrono::ceil<std::chrono::milliseconds>(wait).count());
}

}  // namespace kvtrain
