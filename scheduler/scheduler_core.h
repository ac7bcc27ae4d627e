#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/time.h"
#include "kvstore/wire/message.h"
#include "scheduler/job_shape.h"
#include "scheduler/placement.h"
#include "scheduler/registry.h"

namespace kvtrain {

// Keeps the membership: registers the nodes, assigns ranks and partitions, decides who is lost and
// whether the job survives that, and ends the job when its workers have finished. It does no I/O.
class SchedulerCore {
 public:
  // The wait for the job to start, or for a lost worker's replacement, fails after `timeout`
  // without progress. A node is lost after a silence of half of that, or 10 s at the most, so that
  // whoever waits for it gets an error with its name rather than a timeout.
  SchedulerCore(const JobShape& shape, Duration timeout, proto::Node self, Time now);

  // Resumes a job from the state that ReadStateFile returned.
  void Restore(const proto::SchedulerState& state, Time now);
  // Gives the membership the job's id. Call it after Restore, and before any message.
  void SetJob(uint64_t job) { membership_.set_job(job); }
  // From now on, a process that asks for the rank of a live one replaces it.
  void PreferNewcomers() { prefers_newcomers_ = true; }

  void OnMessage(const Route& route, const Message& message, Time now);
  void Tick(Time now);
  Time NextTick() const;
  void Fail(const std::string& cause, Time now);

  // Returns the state if it has changed. It must be on disk before any outgoing message is sent.
  std::optional<proto::SchedulerState> TakeUnsaved();
  std::vector<RoutedMessage> TakeOutgoing();

  // Who the job waits for: to start, or to replace lost workers. Empty if it waits for nobody.
  std::string Awaited() const;
  proto::StatusReport Report() const;
  // Set once the job has ended and its nodes have confirmed that, or have had time enough to.
  const std::optional<absl::Status>& outcome() const { return outcome_; }

 private:
  using Entry = Registry::Entry;

  void NoticePause(Time now);
  void OnHeartbeat(const Route& route, const proto::Heartbeat& heartbeat, Time now);
  void OnServerReport(uint32_t rank, const proto::Heartbeat& heartbeat, Time now);
  // Adds a new node. If the node cannot join now, replies to it and returns null.
  Entry* Register(const Route& route, const proto::Heartbeat& heartbeat, Time now);
  // Returns the reply to a node that asks for the rank of `holder`, or nothing if it may have it.
  std::optional<Message> ContestRank(const proto::Node& node, Entry& holder, Time now);
  absl::Status OnScaleRequest(const proto::ScaleRequest& request);
  void OnPhase(Entry& entry, const proto::Heartbeat& heartbeat, Time now);

  void CountProgress(proto::Role role, Time now);
  // Fails the job as restartable: a process was lost, so starting the job again may succeed.
  void FailForLoss(const std::string& cause, Time now);

  bool IsOverdue(const Entry& entry, Time now);
  void MarkLost(Entry& entry, const std::string& how, Time now);

  bool CanStart(Time now);
  void Start(Time now);
  bool HasEnoughWorkers() const;
  // Applies `change` to a copy of the membership, brings the copy into line with the registry, and
  // broadcasts it under the next epoch if anything differs.
  template <typename Change>
  void UpdateMembership(Time now, Change change);
  // Writes the live nodes into `membership`, and returns the servers by rank.
  std::vector<ServerState> RecordLiveNodes(proto::Membership& membership) const;
  // Takes the leaving servers that hold no more copies out of `membership`, and tells them.
  void ReleaseLeavers(proto::Membership& membership);
  void EnterPhase(proto::Phase phase, Time now);
  void BroadcastState();
  Message State(proto::Phase phase, const std::string& detail) const;
  void SendState(const Entry& entry);

  const JobShape shape_;
  const Duration timeout_;
  const Duration liveness_;
  const proto::Node self_;

  proto::Phase phase_ = proto::PHASE_STARTING;
  std::string failure_;
  bool restartable_ = false;
  proto::JobProgress progress_;
  Registry registry_;
  proto::Membership membership_;
  bool unsaved_ = false;
  bool prefers_newcomers_ = false;
  // These two are not saved, since their senders repeat them.
  bool has_launcher_ = false;
  proto::ScaleRequest scale_;

  Time phase_began_;
  Time last_tick_;
  // Since when this process has been listening without a pause.
  Time awake_since_;
  // When a node last came or was lost.
  Time last_change_;
  Time last_progress_;
  std::vector<RoutedMessage> outgoing_;
  std::optional<absl::Status> outcome_;
};

}  // namespace kvtrain
