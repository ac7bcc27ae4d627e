#include "server/server_core.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/membership/copies.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain {
namespace {

// A save that has not asked about its files for this long has been given up.
constexpr Duration kMaxPollGap = std::chrono::seconds(5);
// How long the reply with a save's files may take to reach its worker.
constexpr Duration kMaxCollectDelay = std::chrono::seconds(1);

}  // namespace

ServerCore::ServerCore(const Assignment& assignment, const ServerResources& resources, Time now)
    : assignment_(assignment),
      replies_(assignment.workers()),
      executor_(assignment.membership, resources),
      leader_(assignment_, executor_),
      follower_(assignment_, executor_),
      saving_until_(assignment.partitions()) {
  // A replica that is assigned here starts empty. That is right, since only a server of the job's
  // start is given one without rebuilding it, and nothing has been acknowledged without that
  // server.
  for (uint32_t index = 0; index < assignment.partitions(); ++index) {
    if (assignment.QueueOf(index) != resources.queue) continue;
    if (HasCompleteCopy(assignment.rank, assignment.PlacementOf(index))) executor_.Add(index);
  }
  ApplyMembership(now);
}

void ServerCore::OnMembership(const proto::Membership& membership, Time now) {
  if (!failure_.ok() || membership.epoch() <= assignment_.membership.epoch()) return;
  for (int rank = 0; rank < membership.worker_incarnations_size(); ++rank) {
    if (membership.worker_incarnations(rank) != assignment_.membership.worker_incarnations(rank)) {
      replies_.SetRoute(rank, {});
    }
  }
  assignment_.membership = membership;
  ApplyMembership(now);
}

void ServerCore::ApplyMembership(Time now) {
  const auto is_shared = [this](const proto::Placement& each) {
    return HasCopy(assignment_.rank, each) && (each.has_backup() || each.has_learner());
  };
  const proto::Membership& job = assignment_.membership;
  executor_.SetReplicated(job.replicas() > 1 || std::ranges::any_of(job.placements(), is_shared));
  follower_.OnMembership();
  UpdatePrimaries(now);
  if (!failure_.ok()) return;
  leader_.OnMembership(now);
  Work(now);
}

void ServerCore::UpdatePrimaries(Time now) {
  next_handover_ = kNever;
  for (uint32_t index = 0; index < assignment_.partitions(); ++index) {
    if (!IsPrimaryOf(index)) continue;
    Partition* const copy = executor_.Find(index);
    if (copy == nullptr) {
      failure_ = absl::DataLossError(absl::StrCat("it has no copy of partition ", index));
      return;
    }
    const bool serves = assignment_.PlacementOf(index).handover_since() == 0;
    if (serves == copy->is_primary()) continue;
    if (!serves && now < saving_until_[index]) {
      next_handover_ = std::min(next_handover_, saving_until_[index]);
      continue;
    }
    follower_.CatchUp(index);
    failure_ = follower_.failure();
    if (!failure_.ok()) return;
    serves ? copy->Promote() : copy->Demote();
  }
}

// Only the server that took a partition's cut can say where it has written it. A new cut is left to
// the next primary, or saves that follow each other closely would hold a handover up for good.
void ServerCore::NoteSave(const proto::RequestBatch& batch, Time now) {
  using checkpoint::CheckpointOp;
  for (const proto::Request& request : batch.requests()) {
    const proto::Request::Action action = request.action();
    if (action != proto::Request::USE_FILES && action != proto::Request::POLL_SAVE) continue;
    const CheckpointOp op = checkpoint::CheckpointTask::Decode(request.task()).op;
    for (const proto::Part& part : request.parts()) {
      if (!IsPrimaryOf(part.partition())) continue;
      Time& until = saving_until_[part.partition()];
      if (op == CheckpointOp::kCut || op == CheckpointOp::kPoll) until = now + kMaxPollGap;
      if (op == CheckpointOp::kCollect) until = now + kMaxCollectDelay;
      if (next_handover_ != kNever) next_handover_ = std::min(next_handover_, until);
      if (op == CheckpointOp::kCut &&
          assignment_.PlacementOf(part.partition()).handover_since() != 0) {
        until = now;
        BeginWaitingHandovers(now);
      }
    }
  }
}

void ServerCore::BeginWaitingHandovers(Time now) {
  // A request that has been forwarded must be taken before its partition is demoted.
  Work(now);
  if (!failure_.ok()) return;
  UpdatePrimaries(now);
  leader_.UpdateHandovers();
  Work(now);
}

bool ServerCore::IsPrimaryOf(size_t partition) const {
  return partition < assignment_.partitions() &&
         assignment_.PlacementOf(partition).primary() == assignment_.rank &&
         assignment_.QueueOf(partition) == executor_.resources().queue;
}

// A sender or a part that does not fit this server's membership is ignored, not refused, if the
// sender has another epoch. One of the two will soon learn the newer one, and the sender then sends
// again. So it does after a handover, during which the partition's parts are ignored too.
absl::StatusOr<ServerCore::Verdict> ServerCore::Admit(const proto::Header& header) const {
  if (!header.has_requests()) return Invalid("this is a server, not the scheduler");
  const proto::RequestBatch& batch = header.requests();
  const proto::Membership& membership = assignment_.membership;
  if (batch.rank() >= assignment_.workers() || batch.incarnation() == 0 ||
      batch.incarnation() != membership.worker_incarnations(static_cast<int>(batch.rank()))) {
    if (batch.epoch() > membership.epoch()) return Verdict::kIgnore;
    return absl::PermissionDeniedError("the sender is not a worker of this job");
  }
  for (const proto::Request& request : batch.requests()) {
    for (const proto::Part& part : request.parts()) {
      if (batch.epoch() != membership.epoch() || IsPrimaryOf(part.partition())) continue;
      return Invalid("this server does not hold partition ", part.partition());
    }
  }
  return Verdict::kTake;
}

void ServerCore::Accept(RoutedMessage routed, Time now) {
  if (!failure_.ok()) return;
  auto [route, message, shared] = std::move(routed);
  if (message.header.has_replication()) {
    if (std::optional<Message> receipt = follower_.Take(std::move(message))) {
      answers_.push_back({route, *std::move(receipt)});
    }
    return;
  }
  const absl::StatusOr<Verdict> verdict = Admit(message.header);
  if (!verdict.ok()) answers_.push_back({route, Refusal(verdict.status())});
  if (verdict.value_or(Verdict::kIgnore) == Verdict::kIgnore) return;
  replies_.SetRoute(message.header.requests().rank(), route, shared);
  NoteSave(message.header.requests(), now);
  leader_.Forward(message, now);
  accepted_.push_back(std::move(message));
}

void ServerCore::Work(Time now) {
  if (!failure_.ok()) return;
  for (const Message& message : accepted_) {
    GiveParts(message.header.requests(), message.frames,
              [this](uint32_t index) { return executor_.FindPrimary(index); });
  }
  executor_.MoveRepliesTo(replies_);
  for (const Message& message : accepted_) {
    if (message.header.requests().probe() != 0) AddReceipt(message.header.requests());
  }
  // The frames are released before the replies leave, so that a worker can reuse them at once.
  accepted_.clear();
  follower_.Work();
  leader_.Hold(replies_.Take());
  leader_.Rebuild(now);
}

std::vector<RoutedMessage> ServerCore::OnMessage(const Route& route, const Message& message,
                                                 Time now) {
  Accept({route, message}, now);
  Work(now);
  return TakeReplies();
}

void ServerCore::OnReplicationReceipt(const Message& message, Time now) {
  if (!failure_.ok() || !message.header.has_replication_receipt()) return;
  leader_.OnReceipt(message.header.replication_receipt(), now);
  leader_.Rebuild(now);
}

std::vector<Leader::Outgoing> ServerCore::Flush(Time now) {
  if (now >= next_handover_) BeginWaitingHandovers(now);
  return leader_.Flush(now);
}

Time ServerCore::NextFlush() const { return std::min(leader_.NextFlush(), next_handover_); }

std::vector<RoutedMessage> ServerCore::TakeReplies() {
  std::vector<RoutedMessage> outgoing = leader_.Release();
  std::move(answers_.begin(), answers_.end(), std::back_inserter(outgoing));
  answers_.clear();
  if (!failure().ok()) outgoing.clear();
  return outgoing;
}

std::optional<ReplicaReport> ServerCore::TakeReplicaReport() {
  const bool rebuilt_changed = follower_.UpdateRebuilt();
  if (!leader_.UpdateDrained() && !rebuilt_changed) return std::nullopt;
  return ReplicaReport{follower_.rebuilt(), leader_.drained()};
}

void ServerCore::AddReceipt(const proto::RequestBatch& batch) {
  proto::Receipt& receipt = replies_.AddReceipt(batch.rank());
  receipt.set_probe(batch.probe());
  receipt.set_audit(batch.audit());
  for (size_t index = 0; index < executor_.size(); ++index) {
    if (const Partition* copy = executor_.FindPrimary(index))
      copy->AddToReceipt(batch.rank(), receipt);
  }
}

absl::Status ServerCore::failure() const {
  absl::Status failure = failure_;
  failure.Update(executor_.failure());
  failure.Update(follower_.failure());
  return failure;
}

uint64_t ServerCore::step() const {
  uint64_t step = 0;
  for (size_t index = 0; index < executor_.size(); ++index) {
    if (const Partition* copy = executor_.FindPrimary(index)) step = std::max(step, copy->step());
  }
  return step;
}

uint64_t ServerCore::rows() const {
  uint64_t rows = 0;
  for (size_t index = 0; index < executor_.size(); ++index) {
    if (const Partition* copy = executor_.FindPrimary(index)) rows += copy->rows();
  }
  return rows;
}

}  // namespace kvtrain
