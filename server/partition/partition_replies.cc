// How a partition answers the parts that it has taken.
#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"
#include "server/partition/partition.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxRememberedErrors = 1024;

}  // namespace

Bytes Partition::Shard::Read(const Waiter& waiter, Arena* arena, proto::Reply& reply) {
  const PullSpec& pull = *waiter.pull;
  if (const std::optional<Codec>& codec = rounds.settings().codec(); codec && pull.wants_codec) {
    ToProto(*codec, *reply.mutable_codec());
  }
  if (pull.subject == proto::Pull::CHANGED_ROWS) {
    return changed_rows.Read(layout, *store, pull, waiter.ids, waiter.view_version, RowsVersion(),
                             arena, reply);
  }
  if (pull.subject != proto::Pull::SQUARED_NORM) {
    return store->Read(pull, waiter.ids, waiter.view_version, reply);
  }
  reply.set_squared_norm(squared_norm);
  return {};
}

void Partition::Answer(Shard& shard, const absl::Status& last_round) {
  std::erase_if(shard.waiters, [&](const Waiter& waiter) {
    if (!shard.rounds.Reached(waiter.rank, waiter.round, waiter.pull.has_value(),
                              coordinator_.states())) {
      return false;
    }
    if (waiter.pushes && !last_round.ok()) {
      Finish(waiter.rank, waiter.sequence, Within(shard.layout.Label(), last_round));
      return true;
    }
    if (context_.disk && !waiter.ids.empty()) {
      // A backup fetches too, for the push to the same rows that is likely to follow.
      shard.store->StartFetch(waiter.ids, context_.wake);
      if (is_primary_ && context_.wake && shard.store->IsFetching()) {
        fetching_.emplace_back(&shard, waiter);
        return true;
      }
    }
    AnswerPull(shard, waiter);
    return true;
  });
}

void Partition::AnswerPull(Shard& shard, const Waiter& waiter) {
  proto::Reply reply;
  Bytes frame;
  if (waiter.pull && is_primary_) frame = shard.Read(waiter, context_.arena, reply);
  Finish(waiter.rank, waiter.sequence, absl::OkStatus(), std::move(reply), std::move(frame));
}

void Partition::AnswerFetched() {
  std::erase_if(fetching_, [this](const std::pair<Shard*, Waiter>& pull) {
    if (pull.first->store->IsFetching()) return false;
    AnswerPull(*pull.first, pull.second);
    return true;
  });
}

void Partition::AnswerFetching() {
  for (const auto& [shard, waiter] : std::exchange(fetching_, {})) AnswerPull(*shard, waiter);
}

void Partition::Finish(size_t rank, uint64_t sequence, const absl::Status& status,
                       proto::Reply reply, Bytes frame) {
  Sender& sender = senders_[rank];
  sender.waiting.erase(sequence);
  if (!status.ok()) {
    ToProto(status, *reply.mutable_error());
    sender.errors[sequence] = status;
    if (sender.errors.size() > kMaxRememberedErrors) sender.errors.erase(sender.errors.begin());
  }
  if (!is_primary_) return;
  reply.set_partition(index_);
  reply.set_sequence(sequence);
  context_.answers.push_back({rank, std::move(reply), std::move(frame)});
}

void Partition::AddToReceipt(size_t rank, proto::Receipt& receipt) const {
  const Sender& sender = senders_[rank];
  proto::Receipt::Stream& stream = *receipt.add_streams();
  stream.set_partition(index_);
  stream.set_received(sender.received);
  if (!receipt.audit() || sender.waiting.empty()) return;
  for (const auto& [sequence, shard] : sender.waiting) stream.add_waiting(sequence);
  if (index_ == 0 && coordinator_.states().Of(rank) == WorkerStates::kJoined)
    receipt.set_save_request(coordinator_.save_request());
  if (receipt.stall().empty()) receipt.set_stall(DescribeStall(rank));
}

std::string Partition::DescribeStall(size_t rank) const {
  const Sender& sender = senders_[rank];
  const uint64_t sequence = sender.waiting.begin()->first;
  const Shard* shard = sender.waiting.begin()->second;
  if (shard == nullptr) return coordinator_.DescribeStall(rank);
  if (!shard->loaded) return shard->layout.Label() + " waits for its init by worker 0";
  if (shard->rounds.AwaitsOptimizer()) {
    return shard->layout.Label() + " needs an optimizer, and no worker has set one";
  }
  const auto waiter = std::find_if(shard->waiters.begin(), shard->waiters.end(), [&](auto& each) {
    return each.rank == rank && each.sequence == sequence;
  });
  if (waiter == shard->waiters.end()) return shard->layout.Label() + " waits for a server's disk";
  return absl::StrCat("round ", waiter->round, " of ", shard->layout.Label(), " waits for ",
                      NameRanks(proto::ROLE_WORKER, shard->rounds.Laggards(rank, waiter->round,
                                                                           coordinator_.states())));
}

}  // namespace kvtrain
