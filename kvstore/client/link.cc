#include "kvstore/client/link.h"

#include <algorithm>
#include <utility>

namespace kvtrain {
namespace {

// The bytes that a part takes from the link's budget. A pull's ids take none: they are few, and
// must not wait behind pushes.
size_t CreditFor(const PendingPart& pending) {
  const bool only_pulls = pending.operation->pull && !pending.operation->push;
  return only_pulls ? 0 : pending.part().bytes;
}

}  // namespace

Link::Link(const Assignment& assignment, size_t byte_budget)
    : byte_budget_(byte_budget), streams_(assignment.partitions()) {
  sender_.set_rank(assignment.rank);
  sender_.set_incarnation(assignment.incarnation);
  sender_.set_epoch(assignment.membership.epoch());
}

void Link::Offer(PendingPart pending) {
  if (CreditFor(pending) == 0) {
    free_queue_.push(std::move(pending));
  } else {
    queue_.push({std::move(pending), offers_++});
  }
}

std::optional<PendingPart> Link::Dispatch(Time now) {
  PendingPart pending;
  if (!free_queue_.empty()) {
    pending = std::move(free_queue_.front());
    free_queue_.pop();
  } else if (!queue_.empty() && bytes_in_flight_ < byte_budget_) {
    pending = queue_.top().pending;
    queue_.pop();
  } else {
    return std::nullopt;
  }
  if (open_++ == 0) {
    audits_.Restart(now);
    quiet_since_ = now;
  }
  const uint32_t partition = pending.part().partition;
  Stream& stream = streams_[partition];
  ++stream.sent;
  Write(partition, stream.sent, stream.open[stream.sent] = {pending});

  // The budget is refilled by receipts and not by replies, since a reply waits for a round, which
  // may wait for this worker's next push.
  bytes_in_flight_ += CreditFor(pending);
  bytes_since_probe_ += CreditFor(pending);
  if (bytes_since_probe_ > byte_budget_ / 4) Probe(/*audit=*/false);
  return pending;
}

void Link::Adopt(uint32_t partition, Link& lost, Time now) {
  Stream& stream = streams_[partition] = std::move(lost.streams_[partition]);
  for (auto& [sequence, sent] : stream.open) {
    sent.probe = probes_ + 1;
    if (sequence > stream.received) bytes_in_flight_ += CreditFor(sent.pending);
  }
  open_ += stream.open.size();
  audits_.Expire(now);
  quiet_since_ = now;
}

std::vector<PendingPart> Link::TakeQueued() {
  std::vector<PendingPart> parts;
  for (; !free_queue_.empty(); free_queue_.pop()) parts.push_back(std::move(free_queue_.front()));
  for (; !queue_.empty(); queue_.pop()) parts.push_back(queue_.top().pending);
  return parts;
}

void Link::Write(uint32_t partition, uint64_t sequence, Sent& sent) {
  if (!batch_open_ || batch_bytes_ >= BatchBytes(shares_memory_)) StartBatch();
  Message& message = outbox_.back();
  auto& requests = *message.header.mutable_requests()->mutable_requests();
  const Operation& operation = *sent.pending.operation;
  if (std::exchange(batch_operation_, &operation) != &operation)
    operation.Describe(*requests.Add());

  const Stream& stream = streams_[partition];
  const Operation::Part& source = sent.pending.part();
  proto::Part& part = *requests.rbegin()->add_parts();
  part.set_partition(partition);
  part.set_sequence(sequence);
  part.set_oldest_open(stream.open.begin()->first);
  part.set_chunk(source.chunk);
  part.set_view_version(operation.ViewVersion(source));
  const bool values_delivered = sequence <= stream.received && CreditFor(sent.pending) > 0;
  if (source.bytes > 0 && !values_delivered) {
    part.set_has_frame(true);
    message.frames.push_back(operation.payload.Slice(source.offset, source.bytes));
    batch_bytes_ += source.bytes;
  }
  sent.probe = probes_ + 1;
  // A checkpoint request gets a message of its own, since it is slow and a message's replies wait
  // for all of its parts.
  if (!operation.control.task.empty()) batch_open_ = false;
}

void Link::StartBatch() {
  *outbox_.emplace_back().header.mutable_requests() = sender_;
  batch_open_ = true;
  batch_bytes_ = 0;
  batch_operation_ = nullptr;
}

void Link::Probe(bool audit) {
  if (!batch_open_) StartBatch();
  proto::RequestBatch& batch = *outbox_.back().header.mutable_requests();
  batch.set_probe(++probes_);
  batch.set_audit(audit);
  batch_open_ = false;
  bytes_since_probe_ = 0;
}

std::vector<Message> Link::Flush(Time now) {
  if (now >= NextProbe()) {
    Probe(/*audit=*/true);
    audits_.OnProbe(now);
  }
  batch_open_ = false;
  return std::exchange(outbox_, {});
}

std::optional<PendingPart> Link::Complete(const proto::Reply& reply, Time now) {
  if (reply.partition() >= streams_.size()) return std::nullopt;
  Stream& stream = streams_[reply.partition()];
  const auto found = stream.open.find(reply.sequence());
  if (found == stream.open.end()) return std::nullopt;
  MarkReceived(stream, reply.sequence());
  PendingPart pending = std::move(found->second.pending);
  stream.open.erase(found);
  --open_;
  // The operation may now be reused, and a new one at its address must not be taken for the batch's
  // last request.
  batch_operation_ = nullptr;

  stall_.clear();
  quiet_since_ = now;
  audits_.OnAnswer();
  audits_.Restart(now);
  return pending;
}

void Link::MarkReceived(Stream& stream, uint64_t sequence) {
  for (auto it = stream.open.upper_bound(stream.received);
       it != stream.open.end() && it->first <= sequence; ++it) {
    bytes_in_flight_ -= CreditFor(it->second.pending);
  }
  stream.received = std::max(stream.received, std::min(sequence, stream.sent));
}

bool Link::OnReceipt(const proto::Receipt& receipt, Time now) {
  quiet_since_ = now;
  audits_.OnAnswer();
  if (receipt.audit()) stall_ = receipt.stall();
  const size_t in_flight = bytes_in_flight_;
  for (const proto::Receipt::Stream& seen : receipt.streams()) {
    if (seen.partition() >= streams_.size()) continue;
    MarkReceived(streams_[seen.partition()], seen.received());
    Repair(seen.partition(), receipt, seen);
  }
  return bytes_in_flight_ < in_flight;
}

void Link::Repair(uint32_t partition, const proto::Receipt& receipt,
                  const proto::Receipt::Stream& seen) {
  Stream& stream = streams_[partition];
  const auto send_again = [&](auto& entry) {
    Write(partition, entry.first, entry.second);
    ++retries_;
  };
  const auto first_missing = stream.open.upper_bound(stream.received);

  // A part that has arrived, is not waiting and has no reply: its reply was lost.
  for (auto it = stream.open.begin(); receipt.audit() && it != first_missing; ++it) {
    if (it->second.probe <= receipt.probe() &&
        !std::binary_search(seen.waiting().begin(), seen.waiting().end(), it->first)) {
      send_again(*it);
    }
  }
  // A part that has not arrived although the probe has was lost, and those after it were dropped.
  if (first_missing != stream.open.end() && first_missing->second.probe <= receipt.probe()) {
    std::for_each(first_missing, stream.open.end(), send_again);
  }
}

const Operation* Link::AnyOpen() const {
  for (const Stream& stream : streams_) {
    if (!stream.open.empty()) return stream.open.begin()->second.pending.operation.get();
  }
  return nullptr;
}

}  // namespace kvtrain
