#include "server/replication/follower.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "server/replication/snapshot_pieces.h"

namespace kvtrain {
namespace {

// `targets` has a partition, or null, for each part of the requests or each partition of the
// update.
void ApplyEntry(const Message& message, const std::vector<Partition*>& targets) {
  const proto::ReplicationMessage& entry = message.header.replication();
  if (entry.has_requests()) {
    auto next = targets.begin();
    return GiveParts(entry.requests(), message.frames, [&](uint32_t /*index*/) { return *next++; });
  }
  for (Partition* target : targets) {
    if (target != nullptr) target->UpdateWorkers(entry.worker_update());
  }
}

}  // namespace

Follower::Follower(const Assignment& assignment, PartitionExecutor& executor)
    : assignment_(assignment),
      executor_(executor),
      sources_(assignment.servers()),
      last_task_(assignment.partitions()) {}

void Follower::OnMembership() {
  const uint32_t self = assignment_.rank;
  for (uint32_t partition = 0; partition < assignment_.partitions(); ++partition) {
    const proto::Placement& placement = assignment_.PlacementOf(partition);
    const auto begun = rebuilds_.find(partition);
    if (begun != rebuilds_.end() && begun->second.learner_since == placement.learner_since()) {
      continue;
    }
    rebuilt_changed_ |= rebuilds_.erase(partition) > 0;
    incoming_.erase(partition);
    if (placement.primary() != self && (!placement.has_backup() || placement.backup() != self)) {
      CatchUp(partition);
      executor_.Remove(partition);
    }
  }
}

// In a handover, the backup may hear of the swap, and forward requests, before this server does.
bool Follower::Follows(uint32_t partition, uint32_t primary) const {
  if (partition >= assignment_.partitions()) return false;
  const proto::Placement& placement = assignment_.PlacementOf(partition);
  const bool hands_over =
      placement.handover_since() != 0 && placement.primary() == assignment_.rank;
  return (hands_over ? placement.backup() : placement.primary()) == primary &&
         assignment_.QueueOf(partition) == executor_.resources().queue;
}

std::optional<Message> Follower::Take(Message message) {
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
  const bool is_next = entry.number() == source.received + 1 && !early;
  if (is_next) ++source.received;
  Message answer;
  proto::ReplicationReceipt& receipt = *answer.header.mutable_replication_receipt();
  receipt.set_rank(assignment_.rank);
  receipt.set_incarnation(assignment_.incarnation);
  receipt.set_received(source.received);
  receipt.set_probe(entry.probe());
  if (is_next) taken_.push_back(std::make_shared<const Message>(std::move(message)));
  return answer;
}

void Follower::Work() {
  if (taken_.empty()) return;
  for (const SharedMessage& message : taken_) {
    const proto::ReplicationMessage& entry = message->header.replication();
    if (entry.has_piece()) {
      TakePiece(entry, message->frames.front());
      continue;
    }
    for (auto& [partition, incoming] : incoming_) {
      if (Follows(partition, entry.rank())) incoming.later.push_back(message);
    }
    Apply(message,
          [&](uint32_t each) { return Follows(each, entry.rank()) && !incoming_.contains(each); });
  }
  taken_.clear();
  backlog_.RunDownTo(executor_.resources().backlog_bytes);
}

void Follower::Apply(const SharedMessage& message, absl::FunctionRef<bool(uint32_t)> takes) {
  const proto::ReplicationMessage& entry = message->header.replication();
  const uint64_t number = backlog_.added() + 1;
  std::vector<Partition*> targets;
  const auto add_target = [&](uint32_t partition) {
    targets.push_back(takes(partition) ? executor_.Find(partition) : nullptr);
    if (targets.back() != nullptr) last_task_[partition] = number;
  };
  bool loads = false;
  if (entry.has_requests() && entry.requests().rank() < assignment_.workers()) {
    for (const proto::Request& request : entry.requests().requests()) {
      loads |= request.action() == proto::Request::LOAD;
      for (const proto::Part& part : request.parts()) add_target(part.partition());
    }
  } else if (entry.worker_update().incarnations_size() == static_cast<int>(assignment_.workers())) {
    for (const uint32_t partition : entry.worker_update().partitions()) add_target(partition);
  } else {
    return;
  }
  backlog_.Add(
      [message, targets = std::move(targets)] {
        ApplyEntry(*message, targets);
        return absl::OkStatus();
      },
      message->FrameBytes());
  // A load's files may not be there for long, and its error goes to the queue's context.
  if (loads) backlog_.RunThrough(number);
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
      rebuilds_.emplace(partition, Rebuild{piece.learner_since()}).second) {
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
  if (incoming.copy == nullptr) {
    TakeSections(partition, frame, incoming);
  } else if (piece.has_rows()) {
    const auto restore = [copy = incoming.copy, rows = piece.rows(), frame]() -> absl::Status {
      KVTRAIN_ASSIGN(const RowBatch batch, RowsOfPiece(rows, frame));
      return copy->RestoreRows(rows.shard(),
                               rows.candidates() ? RowKind::kCandidates : RowKind::kRows, batch);
    };
    AddRestoreTask(partition, restore, frame.size());
  }
  if (piece.last() && incoming.copy != nullptr) {
    Complete(partition, incoming);
    incoming_.erase(found);
  }
}

void Follower::AddRestoreTask(uint32_t partition, Backlog::Task task, size_t bytes) {
  last_task_[partition] = backlog_.Add(
      [partition, task = std::move(task)] {
        return Within(absl::StrCat("the snapshot of partition ", partition), task());
      },
      bytes);
}

void Follower::TakeSections(uint32_t partition, const Bytes& frame, IncomingSnapshot& incoming) {
  // These bytes do not count against the backlog's limit: the replica will take as much memory.
  backlog_.Add(
      [bytes = incoming.bytes, frame] {
        bytes->insert(bytes->end(), frame.data(), frame.data() + frame.size());
        return absl::OkStatus();
      },
      /*bytes=*/0);
  incoming.missing_bytes -= std::min<uint64_t>(incoming.missing_bytes, frame.size());
  if (incoming.missing_bytes > 0) return;
  incoming.copy = &executor_.Add(partition);
  const auto restore = [copy = incoming.copy, bytes = std::move(incoming.bytes),
                        section_bytes = incoming.section_bytes] {
    Sections sections;
    const std::byte* next = bytes->data();
    for (const uint64_t size : section_bytes) {
      sections.emplace_back(bytes, std::exchange(next, next + size), size);
    }
    return copy->BeginRestore(sections);
  };
  AddRestoreTask(partition, restore, /*bytes=*/0);
}

void Follower::Complete(uint32_t partition, const IncomingSnapshot& incoming) {
  const auto end = [copy = incoming.copy] {
    copy->EndRestore();
    return absl::OkStatus();
  };
  AddRestoreTask(partition, end, /*bytes=*/0);
  for (const SharedMessage& message : incoming.later) {
    Apply(message, [partition](uint32_t each) { return each == partition; });
  }
  rebuilds_[partition].last_task = last_task_[partition];
  backlog_.Add(
      [wake = executor_.resources().wake] {
        if (wake) wake();
        return absl::OkStatus();
      },
      /*bytes=*/0);
}

bool Follower::UpdateRebuilt() {
  for (auto& [partition, rebuild] : rebuilds_) {
    if (rebuild.complete || backlog_.done() < rebuild.last_task || !failure().ok()) continue;
    rebuild.complete = rebuilt_changed_ = true;
  }
  return std::exchange(rebuilt_changed_, false);
}

std::vector<proto::Rebuilt> Follower::rebuilt() const {
  std::vector<proto::Rebuilt> list;
  for (const auto& [partition, rebuild] : rebuilds_) {
    if (!rebuild.complete) continue;
    list.emplace_back().set_partition(partition);
    list.back().set_learner_since(rebuild.learner_since);
  }
  return list;
}

}  // namespace kvtrain
