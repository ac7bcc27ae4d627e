#include "kvstore/membership/member_core.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// The interval between heartbeats while a node waits for an answer that lets it start or end.
constexpr Duration kEagerInterval = std::chrono::milliseconds(100);
// Reports on replicas wait this long, so that several share one change of membership.
constexpr Duration kReplicaReportDelay = std::chrono::milliseconds(20);

Duration FromMilliseconds(uint64_t count) {
  constexpr uint64_t kLongest = 10'000'000'000;
  return std::chrono::milliseconds(std::min(count, kLongest));
}

bool IsConsistent(const Assignment& assignment, proto::Role role) {
  const proto::Membership& job = assignment.membership;
  const auto is_server = [&](uint32_t rank) {
    return rank < assignment.servers() && job.server_incarnations(static_cast<int>(rank)) != 0;
  };
  const auto is_placed = [&](const proto::Placement& each) {
    const auto is_other = [&](uint32_t rank) { return rank != each.primary() && is_server(rank); };
    return is_server(each.primary()) &&
           (each.has_backup() ? is_other(each.backup()) : each.handover_since() == 0) &&
           (!each.has_learner() || is_other(each.learner()));
  };
  return assignment.rank <
             (role == proto::ROLE_WORKER ? assignment.workers() : assignment.servers()) &&
         job.initial_workers_size() == job.worker_incarnations_size() &&
         job.server_incarnations_size() == job.server_addresses_size() &&
         job.queues() <= kMaxQueues && !job.placements().empty() &&
         std::all_of(job.placements().begin(), job.placements().end(), is_placed);
}

bool HaveSameShape(const Assignment& a, const Assignment& b) {
  return a.rank == b.rank && a.workers() == b.workers() && a.servers() == b.servers() &&
         a.partitions() == b.partitions() && a.queues() == b.queues() &&
         a.membership.starting_servers() == b.membership.starting_servers();
}

}  // namespace

MemberCore::MemberCore(MemberConfig config, Time now)
    : config_(std::move(config)),
      scheduler_timeout_(config_.timeout),
      last_heard_(now),
      last_tick_(now),
      next_heartbeat_(now),
      awaited_("the scheduler at " + config_.scheduler) {}

void MemberCore::OnMessage(const absl::StatusOr<Message>& message, Time now) {
  if (outcome_) return;
  const std::string scheduler = "the scheduler at " + config_.scheduler;
  if (!message.ok()) return Conclude(Within(scheduler, message.status()), now);
  if (message->header.has_refusal()) {
    return Conclude(Within(scheduler, FromProto(message->header.refusal())), now);
  }
  if (message->header.has_job()) OnJobState(message->header.job(), now);
}

void MemberCore::OnJobState(const proto::JobState& job, Time now) {
  last_heard_ = now;
  answered_ = true;
  liveness_ = FromMilliseconds(job.liveness_ms());
  scheduler_timeout_ = FromMilliseconds(std::max(job.liveness_ms(), job.scheduler_timeout_ms()));
  if (job.phase() == proto::PHASE_STARTING) awaited_ = job.detail();
  if (job.progress().any() != progress_counts_.any()) progress_times_.any = now;
  if (job.progress().servers() != progress_counts_.servers()) progress_times_.servers = now;
  progress_counts_ = job.progress();

  if (job.has_membership() &&
      (!assignment_ || job.membership().epoch() > assignment_->membership.epoch())) {
    Assignment assignment{job.rank(), config_.node.incarnation(), job.membership()};
    if (!IsConsistent(assignment, config_.node.role()) ||
        (assignment_ && !HaveSameShape(assignment, *assignment_))) {
      return Conclude(absl::InternalError("the scheduler sent an impossible membership"), now);
    }
    assignment_ = std::move(assignment);
    if (!own_end_) config_.node.set_phase(proto::PHASE_RUNNING);
  }

  if (own_end_ && job.node_phase() >= proto::PHASE_FINISHED) return Conclude(*own_end_, now);
  if (config_.node.leaving() && job.node_phase() == proto::PHASE_FINISHED) {
    return Conclude(absl::OkStatus(), now);
  }
  if (job.phase() == proto::PHASE_FAILED) return Conclude(absl::AbortedError(job.detail()), now);
  if (job.phase() == proto::PHASE_FINISHED) Conclude(absl::OkStatus(), now);
}

std::optional<Message> MemberCore::Tick(Time now) {
  // If this process was paused, the silence since then is not the scheduler's fault.
  if (now - last_tick_ > std::max(liveness_.value_or(scheduler_timeout_) / 2, 2 * kEagerInterval)) {
    last_heard_ = now;
  }
  last_tick_ = now;

  if (!outcome_ && now - last_heard_ >= scheduler_timeout_) {
    // Once this node's work is done, a scheduler that has gone can only have finished too.
    Conclude(own_end_.value_or(absl::UnavailableError(
                 absl::StrCat("the scheduler at ", config_.scheduler, " has not answered for ",
                              InSeconds(scheduler_timeout_)))),
             now);
  }
  if (now < next_heartbeat_) return std::nullopt;
  next_heartbeat_ = outcome_ ? kNever : now + HeartbeatInterval();
  answered_ = false;

  Message message;
  proto::Heartbeat& heartbeat = *message.header.mutable_heartbeat();
  *heartbeat.mutable_node() = config_.node;
  heartbeat.set_expected_workers(config_.expected_workers);
  if (assignment_) heartbeat.set_epoch(assignment_->membership.epoch());
  for (const auto& [queue, report] : replica_reports_) {
    heartbeat.mutable_rebuilt()->Add(report.rebuilt.begin(), report.rebuilt.end());
    heartbeat.mutable_drained()->Add(report.drained.begin(), report.drained.end());
  }
  if (own_end_) {
    heartbeat.set_error(std::string(own_end_->message()));
    heartbeat.set_error_code(own_end_->raw_code());
  }
  return message;
}

void MemberCore::SetStage(proto::Stage stage, Time now) {
  if (stage == config_.node.stage() || outcome_) return;
  config_.node.set_stage(stage);
  next_heartbeat_ = now;
}

void MemberCore::SetReplicaReport(size_t queue, ReplicaReport report, Time now) {
  if ((!report.rebuilt.empty() || !report.drained.empty()) && !outcome_) {
    next_heartbeat_ = std::min(next_heartbeat_, now + kReplicaReportDelay);
  }
  replica_reports_[queue] = std::move(report);
}

void MemberCore::Leave(Time now) {
  if (own_end_ || config_.node.leaving()) return;
  config_.node.set_leaving(true);
  next_heartbeat_ = now;
}

void MemberCore::End(const absl::Status& status, Time now) {
  if (own_end_) return;
  own_end_ = status;
  config_.node.set_phase(status.ok() ? proto::PHASE_FINISHED : proto::PHASE_FAILED);
  next_heartbeat_ = now;
  // A scheduler that has never answered is not worth waiting for.
  if (!liveness_) outcome_ = status;
  // A node that has failed need not wait for a scheduler that is away.
  if (liveness_ && !status.ok()) scheduler_timeout_ = *liveness_;
}

void MemberCore::Conclude(const absl::Status& outcome, Time now) {
  End(outcome, now);
  outcome_ = outcome;
  next_heartbeat_ = now;
}

Duration MemberCore::HeartbeatInterval() const {
  if (!liveness_) return kEagerInterval;
  // The scheduler's answers report the job's progress, which a worker with a short timeout needs
  // more often.
  const Duration steady = std::max<Duration>(
      std::min(*liveness_, config_.timeout) / kHeartbeatsPerLiveness, std::chrono::milliseconds(1));
  // A drained partition serves nobody until the scheduler hears of it.
  const bool has_drained = std::ranges::any_of(
      replica_reports_, [](const auto& each) { return !each.second.drained.empty(); });
  return own_end_ || has_drained ? std::min(steady, kEagerInterval) : steady;
}

}  // namespace kvtrain
