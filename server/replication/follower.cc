#include "server/replication/follower.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

Follower::Follower(const Assignment& assignment, PartitionExecutor& executor)
    : assignment_(assignment), executor_(executor), sources_(assignment.servers()) {}

void Follower::OnMembership() {
  const uint32_t self = assignment_.rank;
  for (uint32_t partition = 0; partition < assignment_.partitions(); ++partition) {
    const proto::Placement& placement = assignment_.PlacementOf(partition);
    const auto begun = learner_since_.find(partition);
    if (begun != learner_since_.end() && begun->second == placement.learner_since()) continue;
    rebuilt_changed_ |= learner_since_.erase(partition) > 0;
    incoming_.erase(partition);
    if (placement.primary() != self && (!placement.has_backup() || placement.backup() != self)) {
      executor_.Remove(partition);
    }
  }
}

bool Follower::Follows(uint32_t partition, uint32_t primary) const {
  return partition < assignment_.partitions() &&
         assignment_.PlacementOf(partition).primary() == primary;
}

std::optional<Message> Follower::Take(const Message& message) {
  const proto::ReplicationMessage& entry = message.header.replication();
  const uint32_t primary = entry.rank();
  if (entry.receiver() != assignment_.incarnation || primary >= sources_.size() ||
      primary == assignment_.rank || entry.incarnation() == 0 ||
      entry.incarnation() != assignment_.ServerIncarnation(primary)) {
    return std::nullopt;
  }
  Source& source = sources_[primary];
  if (source.incarnation != entry.incarnation()) source = {entry.incarnation()};

  // A learner takes no snapshot until the scheduler has told it that it is one.
  const bool early = entry.has_piece() && entry.epoch() > assignment_.membership.epoch();
  if (entry.number() == source.received + 1 && !early) {
    ++source.received;
    if (entry.has_piece()) {
      TakePiece(entry, message.frames.front());
    } else {
      for (auto& [partition, incoming] : incoming_) {
        if (Follows(partition, primary)) incoming.backlog.push_back(message);
      }
      Apply(message, [&](uint32_t each) { return Follows(each, primary) && executor_.Find(each); });
    }
  }
  Message answer;
  proto::ReplicationReceipt& receipt = *answer.header.mutable_replication_receipt();
  receipt.set_rank(assignment_.rank);
  receipt.set_incarnation(assignment_.incarnation);
  receipt.set_received(source.received);
  receipt.set_probe(entry.probe());
  return answer;
}

void Follower::Apply(const Message& message, absl::FunctionRef<bool(uint32_t)> takes) {
  const proto::ReplicationMessage& entry = message.header.replication();
  if (entry.has_requests() && entry.requests().rank() < assignment_.workers()) {
    executor_.Enqueue(entry.requests(), message.frames, takes);
  } else if (entry.worker_update().incarnations_size() == static_cast<int>(assignment_.workers())) {
    executor_.Run();
    for (const uint32_t partition : entry.worker_update().partitions()) {
      if (takes(partition)) executor_.Find(partition)->UpdateWorkers(entry.worker_update());
    }
  }
}

void Follower::TakePiece(const proto::ReplicationMessage& entry, const Bytes& frame) {
  const proto::SnapshotPiece& piece = entry.piece();
  const uint32_t partition = piece.partition();
  if (!Follows(partition, entry.rank())) return;
  const proto::Placement& placement = assignment_.PlacementOf(partition);
  if (!placement.has_learner() || placement.learner() != assignment_.rank ||
      placement.learner_since() != piece.learner_since()) {
    return;
  }
  if (!piece.section_bytes().empty() &&
      learner_since_.emplace(partition, piece.learner_since()).second) {
    IncomingSnapshot& begun = incoming_[partition];
    begun.section_bytes.assign(piece.section_bytes().begin(), piece.section_bytes().end());
    for (const uint64_t size : begun.section_bytes) {
      if (__builtin_add_overflow(begun.missing_bytes, size, &begun.missing_bytes)) {
        begun.missing_bytes = UINT64_MAX;
      }
    }
    begun.bytes->reserve(std::min<uint64_t>(begun.missing_bytes, kMaxFrameBytes));
  }
  const auto found = incoming_.find(partition);
  if (found == incoming_.end()) return;
  IncomingSnapshot& incoming = found->second;
  incoming.bytes->insert(incoming.bytes->end(), frame.data(), frame.data() + frame.size());
  incoming.missing_bytes -= std::min<uint64_t>(incoming.missing_bytes, frame.size());
  if (incoming.missing_bytes > 0) return;
  failure_.Update(
      Within(absl::StrCat("the snapshot of partition ", partition), Complete(partition, incoming)));
  incoming_.erase(found);
  rebuilt_changed_ = failure_.ok();
}

absl::Status Follower::Complete(uint32_t partition, const IncomingSnapshot& incoming) {
  Sections sections;
  const std::byte* next = incoming.bytes->data();
  for (const uint64_t size : incoming.section_bytes) {
    sections.emplace_back(incoming.bytes, std::exchange(next, next + size), size);
  }
  if (absl::Status restored = executor_.Add(partition).Restore(sections); !restored.ok()) {
    executor_.Remove(partition);
    return restored;
  }
  for (const Message& message : incoming.backlog) {
    Apply(message, [partition](uint32_t each) { return each == partition; });
  }
  executor_.Run();
  return absl::OkStatus();
}

std::optional<std::vector<proto::Rebuilt>> Follower::TakeRebuilt() {
  if (!std::exchange(rebuilt_changed_, false)) return std::nullopt;
  std::vector<proto::Rebuilt> rebuilt;
  for (const auto& [partition, learner_since] : learner_since_) {
    if (executor_.Find(partition) == nullptr) continue;
    rebuilt.emplace_back().set_partition(partition);
    rebuilt.back().set_learner_since(learner_since);
  }
  return rebuilt;
}

}  // namespace kvtrain
