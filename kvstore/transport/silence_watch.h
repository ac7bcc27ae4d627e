#pragma once

#include <optional>
#include <zmq.hpp>

#include "kvstore/base/time.h"
#include "kvstore/transport/network.h"
#include "kvstore/transport/socket_monitor.h"

namespace kvtrain {

// Decides when a dialer gives up a connection that is open but carries nothing, as after a proxy or
// a firewall has dropped it. The timeout doubles until the peer answers, so that a link of any
// delay gets through in the end.
//
// A data connection is silent if not even the listener's pings arrive. A connection to the
// scheduler carries only small messages, and is silent if several heartbeats in a row go
// unanswered.
class SilenceWatch {
 public:
  // `socket` must outlive this, and not have connected yet.
  SilenceWatch(Channel& channel, zmq::socket_t& socket);

  // Call it each time that a probe or a heartbeat has gone unanswered.
  bool ShouldRedial(Time now);
  void OnAnswer();

 private:
  bool HasNoPings();
  bool HasNoAnswers(Time now);

  const Duration initial_timeout_;
  Duration timeout_;

  // These are used on the data channel.
  std::optional<SocketMonitor> monitor_;
  int descriptor_ = -1;

  // These are used on the control channel.
  int unanswered_ = 0;
  Time first_unanswered_;
};

}  // namespace kvtrain
