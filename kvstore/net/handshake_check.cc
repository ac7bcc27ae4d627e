#include "kvstore/net/handshake_check.h"

#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// One or two may be from before the listener was there.
constexpr int kHangupsThatProve = 4;
constexpr int kProbeIntervalMs = 20;

enum class Handshake : uint8_t { kSucceeded, kOtherMechanism, kHungUp };

}  // namespace

class HandshakeCheck::Monitor {
 public:
  Monitor(zmq::context_t& context, zmq::socket_t& watched)
      : watched_(watched.handle()), events_(context, zmq::socket_type::pair) {
    static std::atomic<uint64_t> count = 0;
    const std::string endpoint = absl::StrCat("inproc://handshakes.", count++);
    zmq_socket_monitor(watched_, endpoint.c_str(),
                       ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                           ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL);
    // ZeroMQ's thread would block on a full queue, or on one without a reader.
    events_.set(zmq::sockopt::rcvhwm, 0);
    events_.connect(endpoint);
  }
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { zmq_socket_monitor(watched_, nullptr, 0); }

  std::optional<Handshake> Next() {
    zmq::message_t frame;
    // An event is a frame of its kind and value, and then one of its endpoint.
    do {
      if (zmq_msg_recv(frame.handle(), events_.handle(), ZMQ_DONTWAIT) < 0) return std::nullopt;
    } while (!frame.more());
    uint16_t kind = 0;
    uint32_t value = 0;
    std::memcpy(&kind, frame.data(), sizeof(kind));
    std::memcpy(&value, frame.data<char>() + sizeof(kind), sizeof(value));
    if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) return Handshake::kSucceeded;
    return value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH ? Handshake::kOtherMechanism
                                                               : Handshake::kHungUp;
  }

 private:
  void* watched_;
  zmq::socket_t events_;
};

HandshakeCheck::HandshakeCheck(Channel& channel, zmq::socket_t& socket)
    : channel_(channel), own_events_(std::make_unique<Monitor>(channel.context(), socket)) {}

HandshakeCheck::~HandshakeCheck() = default;

absl::Status HandshakeCheck::Update(const std::string& endpoint) {
  while (const std::optional<Handshake> event = own_events_->Next()) {
    if (event == Handshake::kSucceeded) {
      passed_ = true;
      return absl::OkStatus();
    }
    if (event == Handshake::kOtherMechanism) {
      return Invalid(channel_.keys()
                         ? "it runs without a secret, but this process was given one; give all of "
                           "a job's processes the same KVTRAIN_SECRET"
                         : "it needs the job's secret; set KVTRAIN_SECRET or KVTRAIN_SECRET_FILE");
    }
    if (peer_has_keys_) ++hangups_since_;
    if (channel_.keys() && !probe_) StartProbe(endpoint);
  }
  if (hangups_since_ >= kHangupsThatProve) {
    return Invalid(
        "the secret is wrong, or it belongs to another job; check KVTRAIN_SECRET or "
        "KVTRAIN_SECRET_FILE");
  }
  while (const auto event = probe_events_ ? probe_events_->Next() : std::nullopt) {
    peer_has_keys_ |= event == Handshake::kOtherMechanism;
  }
  return absl::OkStatus();
}

void HandshakeCheck::StartProbe(const std::string& endpoint) {
  probe_ = zmq::socket_t(channel_.context(), zmq::socket_type::dealer);
  probe_.set(zmq::sockopt::linger, 0);
  probe_.set(zmq::sockopt::reconnect_ivl, kProbeIntervalMs);
  probe_.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  probe_events_ = std::make_unique<Monitor>(channel_.context(), probe_);
  zmq_connect(probe_.handle(), endpoint.c_str());
}

}  // namespace kvtrain
