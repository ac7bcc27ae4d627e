#include "server/server_core.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

ServerCore::ServerCore(const Assignment& assignment, const ServerResources& resources, Time now)
    : assignment_(assignment),
      replies_(assignment.workers()),
      executor_(assignment.membership, resources, replies_),
      leader_(assignment_, executor_, resources.piece_bytes),
      follower_(assignment_, executor_) {
  // A replica that is assigned here starts empty. That is right, since only a server of the job's
  // start is given one without rebuilding it, and nothing has been acknowledged without that
  // server.
  for (uint32_t index = 0; index < assignment.partitions(); ++index) {
    const proto::Placement& placement = assignment.PlacementOf(index);
    if (placement.primary() == assignment.rank ||
        (placement.has_backup() && placement.backup() == assignment.rank)) {
      executor_.Add(index);
    }
  }
  ApplyMembership(now);
}

void ServerCore::OnMembership(const proto::Membership& membership, Time now) {
  if (membership.epoch() <= assignment_.membership.epoch()) return;
  for (int rank = 0; rank < membership.worker_incarnations_size(); ++rank) {
    if (membership.worker_incarnations(rank) != assignment_.membership.worker_incarnations(rank)) {
      replies_.SetRoute(rank, {});
    }
  }
  assignment_.membership = membership;
  ApplyMembership(now);
}

void ServerCore::ApplyMembership(Time now) {
  follower_.OnMembership();
  for (uint32_t index = 0; index < assignment_.partitions(); ++index) {
    if (assignment_.PlacementOf(index).primary() != assignment_.rank) continue;
    if (executor_.Find(index) == nullptr) {
      failure_ = absl::DataLossError(absl::StrCat("it has no copy of partition ", index));
      return;
    }
    executor_.Find(index)->Promote();
  }
  leader_.OnMembership(now);
  Work(now);
}

bool ServerCore::Serves(size_t partition) const {
  const Partition* copy = executor_.Find(partition);
  return copy != nullptr && copy->is_primary();
}

// A request that does not fit this server's membership is ignored, not refused, if the sender has
// another epoch. One of the two will soon learn the newer one, and the sender then sends again.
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
      if (Serves(part.partition())) continue;
      if (batch.epoch() != membership.epoch()) return Verdict::kIgnore;
      return Invalid("this server does not hold partition ", part.partition());
    }
  }
  return Verdict::kTake;
}

void ServerCore::Accept(std::span<const RoutedMessage> messages, Time now) {
  if (!failure_.ok()) return;
  for (const auto& [route, message, shared] : messages) {
    if (message.header.has_replication()) {
      if (auto receipt = follower_.Take(message)) answers_.push_back({route, *std::move(receipt)});
      continue;
    }
    const absl::StatusOr<Verdict> verdict = Admit(message.header);
    if (!verdict.ok()) answers_.push_back({route, Refusal(verdict.status())});
    if (verdict.value_or(Verdict::kIgnore) == Verdict::kIgnore) continue;
    const proto::RequestBatch& batch = message.header.requests();
    replies_.SetRoute(batch.rank(), route, shared);
    leader_.Forward(message, now);
    executor_.Enqueue(batch, message.frames, [](uint32_t /*partition*/) { return true; });
    if (batch.probe() != 0) probes_.push_back(&batch);
  }
}

void ServerCore::Work(Time now) {
  if (!failure_.ok()) return;
  executor_.Run();
  for (const proto::RequestBatch* batch : probes_) AddReceipt(*batch);
  probes_.clear();
  leader_.Hold(replies_.Take());
  leader_.Rebuild(now);
}

std::vector<RoutedMessage> ServerCore::OnMessage(const Route& route, const Message& message,
                                                 Time now) {
  const RoutedMessage one{route, message};
  Accept({&one, 1}, now);
  Work(now);
  return TakeReplies();
}

void ServerCore::OnReplicationReceipt(const Message& message, Time now) {
  if (!failure_.ok() || !message.header.has_replication_receipt()) return;
  leader_.OnReceipt(message.header.replication_receipt(), now);
  leader_.Rebuild(now);
}

std::vector<RoutedMessage> ServerCore::TakeReplies() {
  std::vector<RoutedMessage> outgoing = leader_.Release();
  std::move(answers_.begin(), answers_.end(), std::back_inserter(outgoing));
  answers_.clear();
  if (!failure().ok()) outgoing.clear();
  return outgoing;
}

void ServerCore::AddReceipt(const proto::RequestBatch& batch) {
  proto::Receipt& receipt = replies_.AddReceipt(batch.rank());
  receipt.set_probe(batch.probe());
  receipt.set_audit(batch.audit());
  for (size_t index = 0; index < executor_.size(); ++index) {
    if (Serves(index)) executor_.Find(index)->AddToReceipt(batch.rank(), receipt);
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
    if (const Partition* copy = executor_.Find(index)) step = std::max(step, copy->step());
  }
  return step;
}

uint64_t ServerCore::rows() const {
  uint64_t rows = 0;
  for (size_t index = 0; index < executor_.size(); ++index) {
    if (Serves(index)) rows += executor_.Find(index)->rows();
  }
  return rows;
}

}  // namespace kvtrain
