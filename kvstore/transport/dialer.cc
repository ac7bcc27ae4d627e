#include "kvstore/transport/dialer.h"

#include <thread>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/transport/handshake_check.h"
#include "kvstore/transport/shm/connection.h"
#include "kvstore/transport/silence_watch.h"
#include "kvstore/transport/tls_client.h"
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

zmq::socket_t DialerSocket(Channel& channel, int max_waiting) {
  zmq::socket_t socket(channel.context(), zmq::socket_type::dealer);
  socket.set(zmq::sockopt::linger, kLingerMs);
  socket.set(zmq::sockopt::sndhwm, max_waiting);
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

Dialer::Dialer(Channel& channel, std::string address, int max_waiting, size_t queue)
    : channel_(&channel),
      socket_(DialerSocket(channel, max_waiting)),
      address_(std::move(address)),
      queue_(static_cast<uint16_t>(queue)) {
  if (IsInProcess(address_)) {
    socket_.connect(address_);
    return;
  }
  if (SharedMemory* memory = channel.shared_memory()) {
    shared_ = SharedConnection::Dial(*memory, address_, queue, channel.PasswordFor(address_));
    if (shared_) return;
  }
  // Whoever dials a server has already been admitted by the scheduler.
  if (channel.purpose() == Channel::Purpose::kControl) {
    handshake_ = std::make_unique<HandshakeCheck>(channel, socket_);
  }
  StartTcp();
}

void Dialer::StartTcp() {
  silence_ = std::make_unique<SilenceWatch>(*channel_, socket_);
  if (channel_->uses_tls()) tls_ = std::make_unique<TlsClient>(channel_->tls(), queue_, socket_);
  Connect(Resolve(address_));
}

Dialer::Dialer(Dialer&& other) noexcept = default;

Dialer& Dialer::operator=(Dialer&& other) noexcept {
  // These two are replaced before the socket that they monitor.
  handshake_ = std::move(other.handshake_);
  silence_ = std::move(other.silence_);
  shared_ = std::move(other.shared_);
  tls_ = std::move(other.tls_);
  queue_ = other.queue_;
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
  if (tls_) tls_->EndSession();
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
  if (tls_) tls_->EndSession();
  zmq_disconnect(socket_.handle(), endpoint_.c_str());
  if (zmq_connect(socket_.handle(), endpoint_.c_str()) != 0) endpoint_.clear();
}

std::optional<absl::StatusOr<Message>> Dialer::Receive() {
  if (handshake_) {
    absl::Status checked = handshake_->Update(endpoint_);
    if (handshake_->passed() || !checked.ok()) handshake_.reset();
    if (!checked.ok()) return checked;
  }
  const bool is_control = channel_->purpose() == Channel::Purpose::kControl;
  std::vector<Bytes> parts = is_control ? ReceiveParts(socket_) : ReceiveData();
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

std::vector<Bytes> Dialer::ReceiveData() {
  std::vector<Bytes> parts;
  if (shared_) {
    parts = shared_->Receive();
    LeaveSharedMemoryIfBroken();
    return parts;
  }
  while (parts.empty()) {
    const std::vector<Bytes> frames = ReceiveParts(socket_);
    if (frames.empty()) break;
    parts = tls_ ? tls_->Take(socket_, frames) : Unpack(std::span(frames).subspan(1));
  }
  if (tls_) tls_->SendHelloIfDue(socket_);
  return parts;
}

void Dialer::Send(const Message& message) {
  if (shared_) {
    shared_->Send(message);
    LeaveSharedMemoryIfBroken();
  } else if (tls_) {
    tls_->Send(socket_, message);
  } else if (channel_->purpose() == Channel::Purpose::kData) {
    SendLabelled(socket_, {queue_}, PackForZmq(message, address_));
  } else {
    SendMessage(socket_, message);
    if (spare_) SendMessage(spare_, message);
  }
}

void Dialer::LeaveSharedMemoryIfBroken() {
  if (!shared_ || !shared_->broken()) return;
  shared_.reset();
  StartTcp();
}

zmq::pollitem_t Dialer::PollItem() {
  const bool writes = shared_ ? shared_->has_backlog() : tls_ && tls_->hello_is_due();
  const auto events = static_cast<int16_t>(ZMQ_POLLIN | (writes ? ZMQ_POLLOUT : 0));
  if (!shared_) return {socket_.handle(), 0, events, 0};
  return {nullptr, shared_->descriptor(), events, 0};
}

}  // namespace kvtrain
