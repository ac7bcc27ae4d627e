#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "kvstore/base/progress.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/options.h"
#include "kvstore/transport/dialer.h"

namespace kvtrain {

// This process as a node, with a new incarnation.
proto::Node DescribeSelf(proto::Role role, std::optional<int> rank);

// How often a start that takes long says who it waits for.
Duration StartReportInterval(Duration timeout);

// How often a role's `on_report` is called.
constexpr Duration kReportInterval = std::chrono::seconds(1);

uint64_t ResidentMemory();

// Runs a MemberCore on a thread of its own, so that a node stays alive however long it computes.
// Thread-safe.
class Member {
 public:
  Member(Network& network, MemberConfig config);
  // If End() was not called, the scheduler only sees the heartbeats stop.
  ~Member();

  // Waits for the job to start. If that takes long, `on_delay` is told which nodes are missing.
  absl::StatusOr<Assignment> AwaitStart(const WarningHandler& on_delay,
                                        const InterruptCheck& check_interrupt = {});

  // The node's step is the highest that has been set.
  void SetStep(uint64_t step);
  uint64_t step() const { return step_.load(std::memory_order_relaxed); }
  void ReportProgress() { progress_.fetch_add(1, std::memory_order_relaxed); }
  // While the result lives, NoteProgress() on this thread is as ReportProgress().
  ProgressScope TrackProgress() { return ProgressScope(progress_); }
  ProgressTimes job_progress() const { return {job_progress_.load(), server_progress_.load()}; }
  void SetStage(proto::Stage stage);
  void SetNodeStats(proto::NodeStats node_stats);
  void SetReplicaReport(size_t queue, ReplicaReport report);

  // Readable when the membership has changed, until TakeMembership() gives the latest.
  zmq::pollitem_t ChangeItem() const { return membership_changed_.PollItem(); }
  proto::Membership TakeMembership();

  // As MemberCore::Leave. With `ends`, End(OkStatus()) follows in the same heartbeat.
  void Leave(bool ends);
  // Tells the scheduler that this node has finished or failed, without waiting.
  void End(const absl::Status& status);
  // Waits until the job is over for this node. After End(), it waits no longer than the scheduler's
  // timeout.
  absl::Status AwaitOutcome(const InterruptCheck& check_interrupt = {});

  // Readable once AwaitOutcome() would not wait.
  zmq::pollitem_t OutcomeItem() const { return concluded_.PollItem(); }

 private:
  void Run();

  const Duration report_interval_;
  Dialer scheduler_;
  Wakeup wakeup_;
  Wakeup concluded_;
  Wakeup membership_changed_;
  std::atomic<uint64_t> step_ = 0;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<Time> job_progress_;
  std::atomic<Time> server_progress_;

  std::mutex mutex_;
  std::condition_variable changed_;
  MemberCore core_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace kvtrain
