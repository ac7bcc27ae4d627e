#pragma once

#include <optional>
#include <zmq.hpp>

#include "kvstore/base/time.h"
#include "kvstore/transport/network.h"
#include "kvstore/transport/socket_monitor.h"

namespace kvtrain {

// Decides when a dialer gives up a connection that is open but carries nothing, as after a proxy or
// a firewall has forgotten it. The patience doubles until the peer answers, so that a link of any
// delay gets through in the end.
//
// A connection for tensors is silent if not even the listener's pings arrive. One to the scheduler
// has only small messages, and is silent if several heartbeats in a row go unanswered.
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

  const Duration first_patience_;
  Duration patience_;

  // For tensors.
  std::optional<SocketMonitor> monitor_;
  int descriptor_ = -1;

  // For the scheduler.
  int unanswered_ = 0;
  Time first_unanswered_;
};

}  // namespace kvtrain
