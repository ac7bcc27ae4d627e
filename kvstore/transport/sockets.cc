#include "kvstore/transport/sockets.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/config.h"
#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/transport/connection_reaper.h"
#include "kvstore/transport/handshake_check.h"
#include "kvstore/transport/shm/shm_listener.h"
#include "kvstore/transport/silence_watch.h"
#include "kvstore/transport/tcp_activity.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace kvtrain {
namespace {

// Lets a last message, such as the cause of a failure, leave before its socket closes.
constexpr int kLingerMs = 200;
constexpr int kReconnectMs = 20;
constexpr int kSlowestReconnectMs = 500;
constexpr int kDeadConnectionSeconds = 30;
// Loopback has no delay for a buffer to cover, and a small one is read while still in the cache.
constexpr int kLoopbackBufferBytes = 128 << 10;
// Up to this size a copy is cheaper than sharing.
constexpr size_t kMaxCopiedBytes = 1024;
constexpr int64_t kMaxControlFrameBytes = 16 << 20;
// What encryption adds to a frame, rounded up.
constexpr int64_t kSealBytes = 64;
// Another process may take a free port before it is bound.
constexpr int kPortAttempts = 8;

// ZeroMQ passes a part's memory between threads through queues that ThreadSanitizer cannot see.
#ifdef ABSL_HAVE_THREAD_SANITIZER
void NoteHandedOver(void* data) { __tsan_release(data); }
void NoteTakenOver(void* data) { __tsan_acquire(data); }
#else
void NoteHandedOver(void* /*data*/) {}
void NoteTakenOver(void* /*data*/) {}
#endif

zmq::message_t ToZmq(const Bytes& frame) {
  if (frame.size() <= kMaxCopiedBytes) return {frame.data(), frame.size()};
  const auto release = [](void* data, void* owner) {
    NoteTakenOver(data);
    delete static_cast<Bytes*>(owner);
  };
  return {const_cast<std::byte*>(frame.data()), frame.size(), release, new Bytes(frame)};
}

bool SendPart(zmq::socket_t& socket, zmq::message_t part, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  NoteHandedOver(part.data());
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

// All parts of the next message, or none. `source` gets the descriptor of its connection.
std::vector<Bytes> ReceiveParts(zmq::socket_t& socket, int* source = nullptr) {
  std::vector<Bytes> parts;
  for (bool more = true; more;) {
    zmq::message_t received;
    if (zmq_msg_recv(received.handle(), socket.handle(), ZMQ_DONTWAIT) < 0) {
      if (errno == EINTR) continue;
      return {};
    }
    NoteTakenOver(received.data());
    more = received.more();
    if (source != nullptr && !more) *source = zmq_msg_get(received.handle(), ZMQ_SRCFD);
    const auto part = std::make_shared<zmq::message_t>(std::move(received));
    parts.emplace_back(part, part->data(), part->size());
  }
  return parts;
}

absl::StatusOr<Message> ParseParts(std::vector<Bytes> parts) {
  if (parts.empty()) return Invalid("the message has no header");
  const Bytes header = std::move(parts.front());
  parts.erase(parts.begin());
  return ParseMessage(header, std::move(parts));
}

absl::StatusOr<HostPort> Resolve(const std::string& address) {
  KVTRAIN_ASSIGN(HostPort peer, HostPort::Parse(address));
  KVTRAIN_ASSIGN(peer.host, ResolveHost(peer.host));
  return peer;
}

std::string TcpEndpoint(zmq::socket_t& socket, const HostPort& numeric) {
  socket.set(zmq::sockopt::ipv6, absl::StrContains(numeric.host, ':'));
  socket.set(zmq::sockopt::sndbuf, IsLoopback(numeric.host) ? kLoopbackBufferBytes : -1);
  return "tcp://" + numeric.ToString();
}

zmq::socket_t DialerSocket(Channel& channel, int queue_limit) {
  zmq::socket_t socket(channel.context(), zmq::socket_type::sampler);
  socket.set(zmq::sockopt::linger, kLingerMs);
  socket.set(zmq::sockopt::sndhwm, queue_limit);
  socket.set(zmq::sockopt::rcvhwm, 0);
  socket.set(zmq::sockopt::reconnect_ivl, kReconnectMs);
  socket.set(zmq::sockopt::reconnect_ivl_max, kSlowestReconnectMs);
  // A firewall may forget a connection without a word to either end.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, kDeadConnectionSeconds);
  socket.set(zmq::sockopt::tcp_maxrt, 1000 * kDeadConnectionSeconds);
  return socket;
}

bool UsesPasswords(const Channel& channel) {
  return channel.keys() && channel.keys()->guard() == JobKeys::Guard::kPassword;
}

std::string PasswordOf(const Channel& channel, const std::string& address) {
  const std::optional<JobKeys>& keys = channel.keys();
  return keys ? keys->PasswordFor(address) : "";
}

}  // namespace

Listener::Listener(Channel& channel) : socket_(channel.context(), zmq::socket_type::router) {
  socket_.set(zmq::sockopt::linger, kLingerMs);
  // A full ROUTER drops silently. Replies are bounded by the requests that clients may have open.
  socket_.set(zmq::sockopt::sndhwm, 0);
  socket_.set(zmq::sockopt::maxmsgsize, channel.purpose() == Channel::Purpose::kControl
                                            ? kMaxControlFrameBytes
                                            : int64_t{kMaxFrameBytes} + kSealBytes);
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
  if (!IsLoopback(host) && UsesPasswords(channel)) {
    return Invalid("cannot listen on ", options.address, " in a job that is confined to one host");
  }
  listener.reaper_ = std::make_unique<ConnectionReaper>(
      channel.context(), listener.socket_,
      ConnectionReaper::Limits{.max_unproven = DescriptorLimit() / 4,
                               .pings = channel.purpose() == Channel::Purpose::kData});
  absl::Status listening = absl::UnavailableError("");
  for (int attempt = 0; attempt < kPortAttempts && !listening.ok(); ++attempt) {
    const int port = asked.port == 0 && UsesPasswords(channel) ? FreePort() : asked.port;
    if (channel.keys()) channel.Guard(listener.socket_, port);
    listening = bind(TcpEndpoint(listener.socket_, {host, port}));
  }
  KVTRAIN_TRY(listening);
  KVTRAIN_ASSIGN(const HostPort bound,
                 HostPort::Parse(listener.socket_.get(zmq::sockopt::last_endpoint)));
  listener.address_ = HostPort{IsWildcard(host) ? HostName() : asked.host, bound.port}.ToString();
  if (SharedMemory* memory = channel.shared_memory()) {
    listener.shm_listener_ =
        ShmListener::Open(*memory, listener.address_, PasswordOf(channel, listener.address_));
  }
  return listener;
}

zmq::pollitem_t Listener::SharedPollItem() const {
  return {nullptr, shm_listener_ ? shm_listener_->descriptor() : -1, ZMQ_POLLIN, 0};
}

// Leaves `route` empty if no message is here.
std::vector<Bytes> Listener::ReceiveRouted(bool shared, Route& route) {
  if (shared) return shm_listener_ ? shm_listener_->Receive(route) : std::vector<Bytes>();
  int source = -1;
  const bool any_unproven = reaper_ && reaper_->has_unproven();
  std::vector<Bytes> parts = ReceiveParts(socket_, any_unproven ? &source : nullptr);
  if (parts.empty()) return parts;
  if (any_unproven) reaper_->Prove(source);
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
  // Returning, not reading on, keeps a flood of these from starving the caller's timers.
  Send(route, Refusal(message.status()));
  return std::nullopt;
}

void Listener::Send(const Route& route, const Message& message) {
  if (shm_listener_ && shm_listener_->Send(route, message)) return;
  if (SendPart(socket_, {route.data(), route.size()}, true)) SendMessage(socket_, message);
}

Dialer::Dialer(Channel& channel, std::string address, int queue_limit)
    : channel_(&channel),
      socket_(DialerSocket(channel, queue_limit)),
      address_(std::move(address)) {
  if (IsInProcess(address_)) {
    socket_.connect(address_);
    return;
  }
  if (SharedMemory* memory = channel.shared_memory()) {
    shared_ = SharedConnection::Dial(*memory, address_, PasswordOf(channel, address_));
    if (shared_) return;
  }
  silence_ = std::make_unique<SilenceWatch>(channel, socket_);
  // Whoever dials a server has already been admitted by the scheduler.
  if (channel.purpose() == Channel::Purpose::kControl) {
    handshake_ = std::make_unique<HandshakeCheck>(channel, socket_);
  }
  Connect(Resolve(address_));
}

Dialer::Dialer(Dialer&& other) noexcept = default;

Dialer& Dialer::operator=(Dialer&& other) noexcept {
  // These two go before the socket that they watch.
  handshake_ = std::move(other.handshake_);
  silence_ = std::move(other.silence_);
  shared_ = std::move(other.shared_);
  channel_ = other.channel_;
  socket_ = std::move(other.socket_);
  spare_ = std::move(other.spare_);
  spare_has_answered_ = other.spare_has_answered_;
  address_ = std::move(other.address_);
  endpoint_ = std::move(other.endpoint_);
  lookup_ = std::move(other.lookup_);
  return *this;
}

Dialer::~Dialer() = default;

// A lookup can take many seconds, which neither ZeroMQ's thread nor the caller's timers can spare.
void Dialer::Refresh() {
  if (silence_ && !endpoint_.empty() && silence_->ShouldRedial(Clock::now())) {
    channel_->purpose() == Channel::Purpose::kControl ? DialSpare() : Redial();
  }
  if (shared_ || IsInProcess(address_) || endpoint_ == "tcp://" + address_) return;
  if (lookup_.valid()) {
    if (lookup_.wait_for(Duration()) != std::future_status::ready) return;
    Connect(lookup_.get());
  }
  std::packaged_task<absl::StatusOr<HostPort>(const std::string&)> lookup(Resolve);
  lookup_ = lookup.get_future();
  std::thread(std::move(lookup), address_).detach();
}

void Dialer::Connect(const absl::StatusOr<HostPort>& peer) {
  if (!peer.ok() || (UsesPasswords(*channel_) && !IsLoopback(peer->host))) return;
  const std::string endpoint = TcpEndpoint(socket_, *peer);
  if (endpoint == endpoint_) return;
  if (!endpoint_.empty()) zmq_disconnect(socket_.handle(), endpoint_.c_str());
  if (channel_->keys()) channel_->keys()->GuardDialer(socket_, peer->port);
  endpoint_ = zmq_connect(socket_.handle(), endpoint.c_str()) == 0 ? endpoint : "";
}

void Dialer::DialSpare() {
  spare_ = DialerSocket(*channel_, socket_.get(zmq::sockopt::sndhwm));
  spare_has_answered_ = false;
  spare_.set(zmq::sockopt::ipv6, socket_.get(zmq::sockopt::ipv6));
  // The port matters only to passwords, which the control channel does not use.
  if (channel_->keys()) channel_->keys()->GuardDialer(spare_, /*port=*/0);
  zmq_connect(spare_.handle(), endpoint_.c_str());
}

void Dialer::Redial() {
  zmq_disconnect(socket_.handle(), endpoint_.c_str());
  if (zmq_connect(socket_.handle(), endpoint_.c_str()) != 0) endpoint_.clear();
}

std::optional<absl::StatusOr<Message>> Dialer::Receive() {
  if (handshake_) {
    absl::Status verdict = handshake_->Update(endpoint_);
    if (handshake_->passed() || !verdict.ok()) handshake_.reset();
    if (!verdict.ok()) return verdict;
  }
  std::vector<Bytes> parts = shared_ ? shared_->Receive() : ReceiveParts(socket_);
  LeaveSharedMemoryIfBroken();
  if (!parts.empty()) {
    spare_.close();
  } else if (spare_) {
    parts = ReceiveParts(spare_);
    if (!parts.empty() && !std::exchange(spare_has_answered_, true)) Redial();
  }
  if (parts.empty()) return std::nullopt;
  if (silence_) silence_->OnAnswer();
  return ParseParts(std::move(parts));
}

void Dialer::Send(const Message& message) {
  shared_ ? shared_->Send(message) : SendMessage(socket_, message);
  if (spare_) SendMessage(spare_, message);
  LeaveSharedMemoryIfBroken();
}

void Dialer::LeaveSharedMemoryIfBroken() {
  if (!shared_ || !shared_->broken()) return;
  shared_.reset();
  silence_ = std::make_unique<SilenceWatch>(*channel_, socket_);
  Connect(Resolve(address_));
}

zmq::pollitem_t Dialer::PollItem() {
  if (!shared_) return {socket_.handle(), 0, ZMQ_POLLIN, 0};
  const auto events = static_cast<int16_t>(ZMQ_POLLIN | (shared_->has_backlog() ? ZMQ_POLLOUT : 0));
  return {nullptr, shared_->descriptor(), events, 0};
}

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
