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

std::deque<Link::Sent>::iterator Link::Stream::After(uint64_t sequence) {
  return std::ranges::upper_bound(open, sequence, {}, &Sent::sequence);
}

Link::Stream* Link::FindStream(uint32_t partition) const {
  return partition < streams_.size() ? streams_[partition].get() : nullptr;
}

// A server checks all of a message's parts against the one epoch in it.
void Link::SetEpoch(uint64_t epoch) {
  sender_.set_epoch(epoch);
  batch_open_ = false;
}

void Link::Offer(PendingPart pending) {
  if (CreditFor(pending) == 0) return free_queue_.push_back(std::move(pending));
  queue_.push_back({std::move(pending), offers_++});
  std::push_heap(queue_.begin(), queue_.end());
}

const Operation* Link::NextOperation() const {
  if (!free_queue_.empty()) return free_queue_.front().operation.get();
  if (queue_.empty() || bytes_in_flight_ >= byte_budget_) return nullptr;
  return queue_.front().pending.operation.get();
}

PendingPart Link::PopQueued() {
  PendingPart pending;
  if (free_queue_.empty()) {
    std::pop_heap(queue_.begin(), queue_.end());
    pending = std::move(queue_.back().pending);
    queue_.pop_back();
  } else {
    pending = std::move(free_queue_.front());
    free_queue_.pop_front();
  }
  return pending;
}

const PendingPart* Link::Dispatch(Time now) {
  if (NextOperation() == nullptr) return nullptr;
  if (open_++ == 0) {
    audits_.Restart(now);
    quiet_since_ = now;
  }
  PendingPart pending = PopQueued();
  const uint32_t partition = pending.part().partition;
  std::unique_ptr<Stream>& stream = streams_[partition];
  if (!stream) stream = std::make_unique<Stream>();
  Sent& sent = stream->open.emplace_back(Sent{std::move(pending), ++stream->sent});
  Write(partition, sent);

  // The budget is refilled by receipts and not by replies, since a reply waits for a round, which
  // may wait for this worker's next push.
  bytes_in_flight_ += CreditFor(sent.pending);
  bytes_since_probe_ += CreditFor(sent.pending);
  if (bytes_since_probe_ > byte_budget_ / 4) Probe(/*audit=*/false);
  return &sent.pending;
}

void Link::Adopt(uint32_t partition, Link& former, Time now) {
  streams_[partition] = std::move(former.streams_[partition]);
  Stream* const stream = FindStream(partition);
  if (stream == nullptr) return;
  for (Sent& sent : stream->open) {
    sent.probe = probes_ + 1;
    if (sent.sequence <= stream->received) continue;
    former.bytes_in_flight_ -= CreditFor(sent.pending);
    bytes_in_flight_ += CreditFor(sent.pending);
  }
  former.open_ -= stream->open.size();
  open_ += stream->open.size();
  audits_.Expire(now);
  quiet_since_ = now;
}

std::vector<PendingPart> Link::TakeQueued() {
  std::vector<PendingPart> parts;
  while (!free_queue_.empty() || !queue_.empty()) parts.push_back(PopQueued());
  return parts;
}

void Link::Write(uint32_t partition, Sent& sent) {
  if (!batch_open_ || batch_bytes_ >= BatchBytes(shares_memory_)) StartBatch();
  Message& message = outbox_.back();
  auto& requests = *message.header.mutable_requests()->mutable_requests();
  const Operation& operation = *sent.pending.operation;
  if (std::exchange(batch_operation_, &operation) != &operation)
    operation.Describe(*requests.Add());

  const Stream& stream = *streams_[partition];
  const Operation::Part& source = sent.pending.part();
  proto::Part& part = *requests.rbegin()->add_parts();
  part.set_partition(partition);
  part.set_sequence(sent.sequence);
  part.set_oldest_open(stream.open.front().sequence);
  part.set_chunk(source.chunk);
  part.set_view_version(operation.ViewVersion(source));
  const bool values_delivered = sent.sequence <= stream.received && CreditFor(sent.pending) > 0;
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
  Stream* const stream = FindStream(reply.partition());
  if (stream == nullptr) return std::nullopt;
  const auto found = stream->After(reply.sequence() - 1);
  if (found == stream->open.end() || found->sequence != reply.sequence()) return std::nullopt;
  MarkReceived(*stream, reply.sequence());
  PendingPart pending = std::move(found->pending);
  stream->open.erase(found);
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
  for (auto it = stream.After(stream.received); it != stream.open.end() && it->sequence <= sequence;
       ++it) {
    bytes_in_flight_ -= CreditFor(it->pending);
  }
  stream.received = std::max(stream.received, std::min(sequence, stream.sent));
}

bool Link::OnReceipt(const proto::Receipt& receipt, Time now) {
  quiet_since_ = now;
  audits_.OnAnswer();
  if (receipt.audit()) stall_ = receipt.stall();
  const size_t in_flight = bytes_in_flight_;
  for (const proto::Receipt::Stream& seen : receipt.streams()) {
    Stream* const stream = FindStream(seen.partition());
    if (stream == nullptr) continue;
    MarkReceived(*stream, seen.received());
    Repair(seen.partition(), receipt, seen);
  }
  return bytes_in_flight_ < in_flight;
}

void Link::Repair(uint32_t partition, const proto::Receipt& receipt,
                  const proto::Receipt::Stream& seen) {
  Stream& stream = *streams_[partition];
  const auto send_again = [&](Sent& sent) {
    Write(partition, sent);
    ++retries_;
  };
  const auto first_missing = stream.After(stream.received);

  // A part that has arrived, is not waiting and has no reply: its reply was lost.
  for (auto it = stream.open.begin(); receipt.audit() && it != first_missing; ++it) {
    if (it->probe <= receipt.probe() &&
        !std::binary_search(seen.waiting().begin(), seen.waiting().end(), it->sequence)) {
      send_again(*it);
    }
  }
  // A part that has not arrived although the probe has was lost, and those after it were dropped.
  if (first_missing != stream.open.end() && first_missing->probe <= receipt.probe()) {
    std::for_each(first_missing, stream.open.end(), send_again);
  }
}

const Operation* Link::AnyOpen() const {
  for (const std::unique_ptr<Stream>& stream : streams_) {
    if (stream && !stream->open.empty()) return stream->open.front().pending.operation.get();
  }
  return nullptr;
}

}  // namespace kvtrain
