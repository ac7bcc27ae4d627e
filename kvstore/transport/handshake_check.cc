#include "kvstore/transport/handshake_check.h"

#include <optional>
#include <string_view>

#include "absl/strings/cord.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// This many hang-ups mean a wrong key. One or two may date from before the listener started.
constexpr int kHangupsForWrongKey = 4;
constexpr int kProbeIntervalMs = 20;
constexpr const char* kInsecurePeerPayload = "kvtrain/insecure-peer";

// ZMTP's signature and major version, which a listener answers with its whole greeting. If the
// probe sent a whole greeting with another mechanism, the listener would usually hang up first.
constexpr std::string_view kGreetingStart("\xff\0\0\0\0\0\0\0\x01\x7f\x03", 11);
constexpr size_t kMechanismOffset = 12;
constexpr size_t kGreetingBytes = 64;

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
  absl::Status error =
      Invalid("it runs without a secret",
              channel.has_private_secret()
                  ? "; to join it all the same, pass --insecure or set KVTRAIN_INSECURE=1"
                  : ", but this process was given one; give all of a job's processes the same "
                    "KVTRAIN_SECRET");
  error.SetPayload(kInsecurePeerPayload, absl::Cord());
  return error;
}

absl::Status WrongSecret(const Channel& channel) {
  return Invalid(channel.has_private_secret()
                     ? "it needs the job's secret, and this user's private one is not that; set "
                     : "the secret is wrong, or it belongs to another job; check ",
                 "KVTRAIN_SECRET or KVTRAIN_SECRET_FILE");
}

}  // namespace

bool IsInsecurePeerError(const absl::Status& status) {
  return status.GetPayload(kInsecurePeerPayload).has_value();
}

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
    if (peer_has_keys_.has_value()) {
      ++hangups_since_;
    } else if (!probe_) {
      StartProbe(endpoint);
    }
  }
  if (probe_) ReadGreeting();
  if (peer_has_keys_ == !channel_.keys()) return MechanismMismatch(channel_);
  const bool wrong = channel_.keys() && hangups_since_ >= kHangupsForWrongKey;
  return wrong ? WrongSecret(channel_) : absl::OkStatus();
}

void HandshakeCheck::StartProbe(const std::string& endpoint) {
  probe_ = zmq::socket_t(channel_.context(), zmq::socket_type::stream);
  probe_.set(zmq::sockopt::linger, 0);
  probe_.set(zmq::sockopt::reconnect_ivl, kProbeIntervalMs);
  probe_.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  zmq_connect(probe_.handle(), endpoint.c_str());
}

void HandshakeCheck::ReadGreeting() {
  zmq::message_t route;
  zmq::message_t bytes;
  while (greeting_.size() < kGreetingBytes &&
         zmq_msg_recv(route.handle(), probe_.handle(), ZMQ_DONTWAIT) >= 0 &&
         zmq_msg_recv(bytes.handle(), probe_.handle(), ZMQ_DONTWAIT) >= 0) {
    greeting_.append(bytes.data<char>(), bytes.size());
    if (!bytes.empty()) continue;
    // A connection has opened or closed. Sending to a closed one fails.
    greeting_.clear();
    if (zmq_send(probe_.handle(), route.data(), route.size(), ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0) {
      zmq_send(probe_.handle(), kGreetingStart.data(), kGreetingStart.size(), ZMQ_DONTWAIT);
    }
  }
  if (greeting_.size() < kGreetingBytes) return;
  const std::string_view mechanism = std::string_view(greeting_).substr(kMechanismOffset);
  const bool curve = mechanism.starts_with("CURVE");
  if (curve || mechanism.starts_with("NULL")) peer_has_keys_ = curve;
  greeting_.clear();
  probe_.close();
}

}  // namespace kvtrain
