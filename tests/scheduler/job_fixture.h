#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "scheduler/scheduler_core.h"
#include "tests/support/checks.h"

namespace kvtrain {

// A running job's scheduler on a made-up clock, with a liveness period of 10 s. Server r's first
// incarnation and pid is 10 + r, and worker r's is 20 + r; a later one adds hundreds.
class ScheduledJob {
 public:
  explicit ScheduledJob(const JobShape& shape) : shape_(shape) {
    Restart();
    for (int rank = 0; rank < shape.servers; ++rank) heartbeating.insert(10 + rank);
    for (int rank = 0; rank < shape.workers; ++rank) heartbeating.insert(20 + rank);
  }

  // Starts a new scheduler from the state that was saved last.
  void Restart() {
    core.emplace(shape_, std::chrono::minutes(5), proto::Node(), now_);
    if (saved) core->Restore(*saved, now_);
  }

  // Returns the answer.
  proto::Header SendHeartbeat(uint64_t incarnation, proto::Phase phase = proto::PHASE_STARTING) {
    Message message;
    proto::Heartbeat& heartbeat = *message.header.mutable_heartbeat();
    proto::Node& node = *heartbeat.mutable_node();
    node.set_role(RoleOf(incarnation));
    node.set_rank(incarnation % 10);
    node.set_incarnation(incarnation);
    node.set_pid(incarnation);
    node.set_host(absl::StrCat("host", node.rank() / 2));
    node.set_phase(phase);
    node.set_leaving(leaving.contains(incarnation));
    if (node.role() == proto::ROLE_SERVER) *node.mutable_node_stats() = stats;
    node.set_threads(threads + node.rank());
    if (working.contains(incarnation)) node.set_progress(++progress_);
    if (std::ranges::count(membership().server_incarnations(), incarnation) > 0) {
      heartbeat.set_epoch(membership().epoch());
    }
    heartbeat.set_error_code(static_cast<uint32_t>(error_code));
    for (int index = 0; rebuilds && index < membership().placements_size(); ++index) {
      proto::Rebuilt& rebuilt = *heartbeat.add_rebuilt();
      rebuilt.set_partition(index);
      rebuilt.set_learner_since(membership().placements(index).learner_since());
    }
    for (int index = 0; drains && index < membership().placements_size(); ++index) {
      proto::Drained& drained = *heartbeat.add_drained();
      drained.set_partition(index);
      drained.set_handover_since(membership().placements(index).handover_since());
    }
    return Send(incarnation, message);
  }

  // Returns the answer.
  proto::Header Send(uint64_t sender, const Message& message) {
    const Route route = std::to_string(sender);
    core->OnMessage(route, message, now_);
    Save();
    proto::Header answer;
    for (const RoutedMessage& sent : core->TakeOutgoing()) {
      if (sent.route == route) answer = sent.message.header;
    }
    return answer;
  }

  void Kill(uint64_t incarnation) {
    heartbeating.erase(incarnation);
    Message message;
    proto::ExitReport& exit_report = *message.header.mutable_exit_report();
    exit_report.set_role(RoleOf(incarnation));
    exit_report.set_rank(incarnation % 10);
    exit_report.set_pid(incarnation);
    exit_report.set_cause("was killed");
    Send(0, message);
  }

  void Advance(Duration duration) {
    for (const Time end = now_ + duration; now_ < end; now_ += std::chrono::seconds(1)) {
      for (const uint64_t incarnation : heartbeating) SendHeartbeat(incarnation);
      core->Tick(now_);
      Save();
    }
  }

  void Pause(Duration duration) { now_ += duration; }

  const proto::Membership& membership() const {
    return saved ? saved->membership() : proto::Membership::default_instance();
  }
  std::string failure() const { return saved ? saved->failure() : ""; }

  std::optional<SchedulerCore> core;
  std::optional<proto::SchedulerState> saved;
  // Sees the membership after every message.
  std::function<void(const proto::Membership&)> on_membership;
  // The incarnations that send heartbeats as time advances.
  std::set<uint64_t> heartbeating;
  // The incarnations whose heartbeats show progress.
  std::set<uint64_t> working;
  std::set<uint64_t> leaving;
  // What every server reports.
  proto::NodeStats stats;
  // The error code that a failed node reports.
  absl::StatusCode error_code = absl::StatusCode::kAborted;
  // Whether learners say that their copies are complete.
  bool rebuilds = true;
  // Whether primaries say that they are ready for their handovers.
  bool drains = true;
  // Server r has r more threads than this.
  uint32_t threads = 1;

 private:
  static proto::Role RoleOf(uint64_t incarnation) {
    return incarnation % 100 < 20 ? proto::ROLE_SERVER : proto::ROLE_WORKER;
  }

  void Save() {
    if (auto state = core->TakeUnsaved()) saved = std::move(state);
    if (on_membership) on_membership(membership());
  }

  const JobShape shape_;
  Time now_;
  uint64_t progress_ = 0;
};

}  // namespace kvtrain
