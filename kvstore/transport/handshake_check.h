#pragma once

#include <memory>
#include <optional>
#include <string>
#include <zmq.hpp>

#include "absl/status/status.h"
#include "kvstore/transport/network.h"
#include "kvstore/transport/socket_monitor.h"

namespace kvtrain {

// Whether HandshakeCheck gave this error because the peer was started with --insecure.
bool IsInsecurePeerError(const absl::Status& status);

// Finds out whether a dialer cannot connect because of its secret, which ZeroMQ does not report.
//
// A listener just hangs up on a wrong key, but so does a proxy with nobody behind it. To tell them
// apart, a second socket dials too, and reads the mechanism from the listener's ZMTP greeting.
class HandshakeCheck {
 public:
  // `socket` must outlive this, and not have connected yet.
  HandshakeCheck(Channel& channel, zmq::socket_t& socket);
  ~HandshakeCheck();

  // Returns an error if the peer at `endpoint` and this process do not share a secret.
  absl::Status Update(const std::string& endpoint);
  bool passed() const { return passed_; }

 private:
  void StartProbe(const std::string& endpoint);
  void ReadGreeting();

  Channel& channel_;
  zmq::socket_t probe_;
  std::string greeting_;
  std::unique_ptr<SocketMonitor> own_events_;
  bool passed_ = false;
  std::optional<bool> peer_has_keys_;
  int hangups_since_ = 0;
};

}  // namespace kvtrain
