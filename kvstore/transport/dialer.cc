#include "kvstore/transport/dialer.h"

#include <thread>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/transport/handshake_check.h"
#include "kvstore/transport/shm/connection.h"
#include "kvstore/transport/silence_watch.h"
#include "kvstore/transport/zmq_io.h"

namespace kvtrain {
namespace {

constexpr int kReconnectMs = 20;
constexpr int kMaxReconnectMs = 500;

absl::StatusOr<HostPort> Resolve(const std::string& address) {
  KVTRAIN_ASSIGN(HostPort peer, HostPort::Parse(address));
  KVTRAIN_ASSIGN(peer.host, ResolveHost(peer.host));
  return peer;
}

zmq::socket_t DialerSocket(Channel& channel, int queue_limit) {
  zmq::socket_t socket(channel.context(), zmq::socket_type::dealer);
  socket.set(zmq::sockopt::linger, kLingerMs);
  socket.set(zmq::sockopt::sndhwm, queue_limit);
  socket.set(zmq::sockopt::rcvhwm, 0);
  socket.set(zmq::sockopt::reconnect_ivl, kReconnectMs);
  socket.set(zmq::sockopt::reconnect_ivl_max, kMaxReconnectMs);
  // A firewall may drop a connection without telling either end.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, kDeadConnectionSeconds);
  socket.set(zmq::sockopt::tcp_maxrt, 1000 * kDeadConnectionSeconds);
  return socket;
}

}  // namespace

Dialer::Dialer(Channel& channel, std::string address, int queue_limit)
    : channel_(&channel),
      socket_(DialerSocket(channel, queue_limit)),
      address_(std::move(address)) {
  if (IsInProcess(address_)) {
    socket_.connect(address_);
    return;
  }
  if (SharedMemory* memory = channel.shared_memory()) {
    shared_ = SharedConnection::Dial(*memory, address_, channel.PasswordFor(address_));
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
  // These two are replaced before the socket that they monitor.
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
  if (!peer.ok() || (channel_->uses_passwords() && !IsLoopback(peer->host))) return;
  const std::string endpoint = TcpEndpoint(socket_, *peer);
  if (endpoint == endpoint_) return;
  if (!endpoint_.empty()) zmq_disconnect(socket_.handle(), endpoint_.c_str());
  if (channel_->keys()) channel_->keys()->SecureDialer(socket_, peer->port);
  endpoint_ = zmq_connect(socket_.handle(), endpoint.c_str()) == 0 ? endpoint : "";
}

void Dialer::DialSpare() {
  spare_ = DialerSocket(*channel_, socket_.get(zmq::sockopt::sndhwm));
  spare_has_answered_ = false;
  spare_.set(zmq::sockopt::ipv6, socket_.get(zmq::sockopt::ipv6));
  // The port matters only to passwords, which the control channel does not use.
  if (channel_->keys()) channel_->keys()->SecureDialer(spare_, /*port=*/0);
  zmq_connect(spare_.handle(), endpoint_.c_str());
}

void Dialer::Redial() {
  zmq_disconnect(socket_.handle(), endpoint_.c_str());
  if (zmq_connect(socket_.handle(), endpoint_.c_str()) != 0) endpoint_.clear();
}

std::optional<absl::StatusOr<Message>> Dialer::Receive() {
  if (handshake_) {
    absl::Status checked = handshake_->Update(endpoint_);
    if (handshake_->passed() || !checked.ok()) handshake_.reset();
    if (!checked.ok()) return checked;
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

}  // namespace kvtrain
