#include "kvstore/net/handshake_check.h"

#include <optional>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// One or two may be from before the listener was there.
constexpr int kHangupsThatProve = 4;
constexpr int kProbeIntervalMs = 20;

constexpr int kHandshakeEvents = ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                                 ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                                 ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL;

bool IsOtherMechanism(const SocketMonitor::Event& event) {
  return event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
         event.value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
}

absl::Status MechanismMismatch(const Channel& channel) {
  if (!channel.keys()) {
    return Invalid("it needs the job's secret; leave out --insecure, and set KVTRAIN_SECRET or ",
                   "KVTRAIN_SECRET_FILE if the job was given one");
  }
  return Invalid(kPeerHasNoSecret,
                 channel.has_private_secret()
                     ? "; to join it all the same, pass --insecure or set KVTRAIN_INSECURE=1"
                     : ", but this process was given one; give all of a job's processes the same "
                       "KVTRAIN_SECRET");
}

absl::Status WrongSecret(const Channel& channel) {
  return Invalid(channel.has_private_secret()
                     ? "it needs the job's secret, and this user's private one is not that; set "
                     : "the secret is wrong, or it belongs to another job; check ",
                 "KVTRAIN_SECRET or KVTRAIN_SECRET_FILE");
}

}  // namespace

HandshakeCheck::HandshakeCheck(Channel& channel, zmq::socket_t& socket)
    : channel_(channel),
      own_events_(std::make_unique<SocketMonitor>(channel.context(), socket, kHandshakeEvents)) {}

HandshakeCheck::~HandshakeCheck() = default;

absl::Status HandshakeCheck::Update(const std::string& endpoint) {
  while (const std::optional<SocketMonitor::Event> event = own_events_->Next()) {
    if (event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      passed_ = true;
      return absl::OkStatus();
    }
    if (IsOtherMechanism(*event)) return MechanismMismatch(channel_);
    if (peer_has_keys_) ++hangups_since_;
    if (!probe_) StartProbe(endpoint);
  }
  if (hangups_since_ >= kHangupsThatProve) return WrongSecret(channel_);
  while (const auto event = probe_events_ ? probe_events_->Next() : std::nullopt) {
    // A listener often hangs up before it has named its mechanism, and the probe retries sooner.
    peer_has_keys_ |= IsOtherMechanism(*event);
    const bool peer_is_open = event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    if (channel_.keys() ? peer_is_open : peer_has_keys_) return MechanismMismatch(channel_);
  }
  return absl::OkStatus();
}

void HandshakeCheck::StartProbe(const std::string& endpoint) {
  probe_ = zmq::socket_t(channel_.context(), zmq::socket_type::dealer);
  probe_.set(zmq::sockopt::linger, 0);
  probe_.set(zmq::sockopt::reconnect_ivl, kProbeIntervalMs);
  probe_.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  probe_events_ = std::make_unique<SocketMonitor>(channel_.context(), probe_, kHandshakeEvents);
  zmq_connect(probe_.handle(), endpoint.c_str());
}

}  // namespace kvtrain
