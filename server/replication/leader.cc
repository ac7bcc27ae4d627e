#include "server/replication/leader.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace kvtrain {
namespace {

// The bytes of a snapshot that are sent for each byte of requests that its learner must keep.
constexpr int64_t kPiecePace = 4;

}  // namespace

Leader::Leader(const Assignment& assignment, PartitionExecutor& executor)
    : assignment_(assignment), executor_(executor), snapshotted_(assignment.partitions()) {}

bool Leader::Leads(uint32_t partition) const { return executor_.FindPrimary(partition) != nullptr; }

template <typename Visit>
void Leader::ForEachFollower(uint32_t partition, Visit visit) const {
  if (!Leads(partition)) return;
  const proto::Placement& placement = assignment_.PlacementOf(partition);
  if (placement.has_backup()) visit(placement.backup());
  if (placement.has_learner() && snapshotted_[partition] == placement.learner_since()) {
    visit(placement.learner());
  }
}

void Leader::OnMembership(Time now) {
  std::erase_if(streams_, [this](const auto& entry) {
    return entry.second.receiver() != assignment_.ServerIncarnation(entry.first);
  });
  for (auto& [server, stream] : streams_) stream.SetEpoch(assignment_.membership.epoch());
  if (transfer_ && assignment_.PlacementOf(transfer_->partition).learner_since() !=
                       snapshotted_[transfer_->partition]) {
    transfer_.reset();
  }
  learners_wait_ = true;
  has_followers_ = false;
  for (uint32_t partition = 0; partition < assignment_.partitions(); ++partition) {
    const proto::Placement& placement = assignment_.PlacementOf(partition);
    has_followers_ |= Leads(partition) && (placement.has_backup() || placement.has_learner());
  }
  UpdateHandovers();
  UpdateWorkers(now);
}

void Leader::UpdateHandovers() {
  const size_t ended = std::erase_if(handovers_, [this](const auto& entry) {
    return entry.second.since != assignment_.PlacementOf(entry.first).handover_since();
  });
  drained_changed_ |= ended > 0;
  for (uint32_t partition = 0; partition < assignment_.partitions(); ++partition) {
    const proto::Placement& placement = assignment_.PlacementOf(partition);
    if (placement.handover_since() == 0 || placement.primary() != assignment_.rank ||
        executor_.Find(partition) == nullptr || Leads(partition)) {
      continue;
    }
    const auto stream = streams_.find(placement.backup());
    handovers_.emplace(partition, Handover{placement.handover_since(),
                                           stream == streams_.end() ? 0 : stream->second.sent()});
  }
}

bool Leader::UpdateDrained() {
  for (auto& [partition, handover] : handovers_) {
    const auto stream = streams_.find(assignment_.PlacementOf(partition).backup());
    const uint64_t received = stream == streams_.end() ? 0 : stream->second.received();
    if (handover.drained || received < handover.last_sent) continue;
    handover.drained = drained_changed_ = true;
  }
  return std::exchange(drained_changed_, false);
}

std::vector<proto::Drained> Leader::drained() const {
  std::vector<proto::Drained> list;
  for (const auto& [partition, handover] : handovers_) {
    if (!handover.drained) continue;
    list.emplace_back().set_partition(partition);
    list.back().set_handover_since(handover.since);
  }
  return list;
}

void Leader::UpdateWorkers(Time now) {
  proto::WorkerUpdate worker_update;
  worker_update.set_epoch(assignment_.membership.epoch());
  *worker_update.mutable_incarnations() = assignment_.membership.worker_incarnations();
  std::map<uint32_t, proto::WorkerUpdate> by_server;
  for (uint32_t partition = 0; partition < assignment_.partitions(); ++partition) {
    if (!Leads(partition)) continue;
    executor_.Find(partition)->UpdateWorkers(worker_update);
    ForEachFollower(partition, [&](uint32_t server) {
      by_server.try_emplace(server, worker_update).first->second.add_partitions(partition);
    });
  }
  for (auto& [server, entry] : by_server) {
    Message message;
    *message.header.mutable_replication()->mutable_worker_update() = std::move(entry);
    Send(server, std::move(message), now);
  }
}

void Leader::Forward(const Message& message, Time now) {
  if (!has_followers_) return;
  struct ForwardedBatch {
    Message message;
    const proto::Request* last_request = nullptr;
  };
  std::map<uint32_t, ForwardedBatch> batches;
  const proto::RequestBatch& batch = message.header.requests();
  auto next_frame = message.frames.begin();
  for (const proto::Request& request : batch.requests()) {
    proto::Request heading = request;
    heading.clear_parts();
    for (const proto::Part& part : request.parts()) {
      ForEachFollower(part.partition(), [&](uint32_t server) {
        ForwardedBatch& forwarded = batches[server];
        proto::RequestBatch& copy =
            *forwarded.message.header.mutable_replication()->mutable_requests();
        copy.set_rank(batch.rank());
        if (std::exchange(forwarded.last_request, &request) != &request)
          *copy.add_requests() = heading;
        *copy.mutable_requests()->rbegin()->add_parts() = part;
        if (part.has_frame()) forwarded.message.frames.push_back(*next_frame);
      });
      if (part.has_frame()) ++next_frame;
    }
  }
  for (auto& [server, forwarded] : batches) {
    if (transfer_ && server == assignment_.PlacementOf(transfer_->partition).learner()) {
      transfer_->lead += kPiecePace * static_cast<int64_t>(forwarded.message.WireBytes());
    }
    Send(server, std::move(forwarded.message), now);
  }
}

uint64_t Leader::Send(uint32_t server, Message message, Time now) {
  if (!streams_.contains(server)) {
    proto::ReplicationMessage sender;
    sender.set_rank(assignment_.rank);
    sender.set_incarnation(assignment_.incarnation);
    sender.set_receiver(assignment_.ServerIncarnation(server));
    sender.set_epoch(assignment_.membership.epoch());
    streams_.emplace(server, ReplicationStream(std::move(sender)));
  }
  return streams_.at(server).Add(std::move(message), turn_, now);
}

void Leader::OnReceipt(const proto::ReplicationReceipt& receipt, Time now) {
  const auto stream = streams_.find(receipt.rank());
  if (stream != streams_.end() && stream->second.receiver() == receipt.incarnation()) {
    stream->second.OnReceipt(receipt, now);
  }
}

// Requests go on flowing between the pieces, and the learner keeps them until it has the last.
// Pieces keep pace with them, so it keeps only a fraction of the snapshot's size and one backlog.
void Leader::Rebuild(Time now) {
  if (transfer_) {
    while (!transfer_->pieces.done() && executor_.failure().ok() &&
           std::cmp_greater(transfer_->lead, executor_.resources().backlog_bytes)) {
      SendPieces(now);
    }
    const ReplicationStream& stream =
        streams_.at(assignment_.PlacementOf(transfer_->partition).learner());
    if (stream.received() < transfer_->piece) return;
    if (!transfer_->pieces.done()) return SendPieces(now);
    transfer_.reset();
  }
  const std::optional<uint32_t> next = learners_wait_ ? NextToRebuild() : std::nullopt;
  learners_wait_ = next.has_value();
  if (!next) return;
  snapshotted_[*next] = assignment_.PlacementOf(*next).learner_since();
  transfer_.emplace(Transfer{*next, SnapshotPieces(executor_.Find(*next)->Snapshot())});
  SendPieces(now);
}

// A partition with one copy comes before those that are only moving.
std::optional<uint32_t> Leader::NextToRebuild() const {
  std::optional<uint32_t> next;
  for (uint32_t partition = 0; partition < snapshotted_.size(); ++partition) {
    const proto::Placement& placement = assignment_.PlacementOf(partition);
    if (!Leads(partition) || !placement.has_learner() ||
        snapshotted_[partition] == placement.learner_since()) {
      continue;
    }
    if (!placement.has_backup()) return partition;
    if (!next) next = partition;
  }
  return next;
}

void Leader::SendPieces(Time now) {
  auto& [partition, pieces, number, lead] = *transfer_;
  const size_t piece_bytes = executor_.resources().piece_bytes;
  for (size_t sent = 0; sent < piece_bytes && !pieces.done();) {
    Message message;
    proto::SnapshotPiece& piece = *message.header.mutable_replication()->mutable_piece();
    piece.set_partition(partition);
    piece.set_learner_since(snapshotted_[partition]);
    const absl::StatusOr<Bytes> frame = pieces.Next(piece_bytes, piece);
    // The disk has failed, which ends this server.
    if (!frame.ok()) return;
    message.frames.push_back(*frame);
    sent += frame->size();
    lead -= static_cast<int64_t>(frame->size());
    number = Send(assignment_.PlacementOf(partition).learner(), std::move(message), now);
  }
}

void Leader::Hold(std::vector<RoutedMessage> replies) {
  if (!replies.empty()) held_.push_back({turn_++, std::move(replies)});
}

std::vector<RoutedMessage> Leader::Release() {
  uint64_t oldest_open = UINT64_MAX;
  for (const auto& [server, stream] : streams_) {
    oldest_open = std::min(oldest_open, stream.OldestOpenTurn());
  }
  std::vector<RoutedMessage> released;
  for (; !held_.empty() && held_.front().turn < oldest_open; held_.pop_front()) {
    std::vector<RoutedMessage>& replies = held_.front().replies;
    std::move(replies.begin(), replies.end(), std::back_inserter(released));
  }
  return released;
}

std::vector<Leader::Outgoing> Leader::Flush(Time now) {
  std::vector<Outgoing> outgoing;
  for (auto& [server, stream] : streams_) {
    for (Message& message : stream.Flush(now)) outgoing.push_back({server, std::move(message)});
  }
  return outgoing;
}

Time Leader::NextFlush() const {
  Time next = kNever;
  for (const auto& [server, stream] : streams_) next = std::min(next, stream.NextProbe());
  return next;
}

bool Leader::IsSilent(size_t server) const {
  const auto stream = streams_.find(server);
  return stream != streams_.end() && stream->second.silent();
}

}  // namespace kvtrain
