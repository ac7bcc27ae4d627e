#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/time.h"
#include "kvstore/wire/message.h"
#include "scheduler/job_shape.h"

namespace kvtrain {

// Keeps the membership: gathers the nodes, gives out ranks and partitions, and ends the job when
// all workers have finished or any node fails or falls silent. It does no I/O.
class SchedulerCore {
 public:
  // `timeout` bounds the start. A node is lost after half of it, and after 10 s at the most, so
  // that a wait for a lost node ends with its name rather than with a timeout.
  SchedulerCore(const JobShape& shape, Duration timeout, proto::Node self, Time now);

  void OnMessage(const Route& route, const Message& message, Time now);
  void Tick(Time now);
  Time NextTick() const;
  void Fail(const std::string& cause, Time now);

  std::vector<RoutedMessage> TakeOutgoing();

  // Who the job waits for. Empty once it has started.
  std::string Awaited() const;
  // Set once the job has ended and its nodes know, or have had time enough to learn.
  const std::optional<absl::Status>& outcome() const { return outcome_; }

 private:
  struct Member {
    proto::Node node;
    Route route;
    Time last_heard;
    bool lost = false;
  };

  void OnHeartbeat(const Route& route, const proto::Heartbeat& heartbeat, Time now);
  absl::Status CheckNewcomer(const proto::Heartbeat& heartbeat) const;
  size_t Wanted(proto::Role role) const;
  size_t Count(proto::Role role) const;
  std::vector<size_t> FreeRanks(proto::Role role) const;
  void Start(Time now);
  void EnterPhase(proto::Phase phase, Time now);
  void SendState(const Member& member);
  Message Report() const;

  const JobShape shape_;
  const Duration timeout_;
  const Duration liveness_;
  const proto::Node self_;

  proto::Phase phase_ = proto::PHASE_STARTING;
  Time phase_began_;
  Time last_tick_;
  std::string failure_;
  // By incarnation.
  std::map<uint64_t, Member> members_;
  int finished_workers_ = 0;
  proto::Membership membership_;
  std::vector<RoutedMessage> outgoing_;
  std::optional<absl::Status> outcome_;
};

}  // namespace kvtrain
