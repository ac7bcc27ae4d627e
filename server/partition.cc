#include "server/partition.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"
#include "kvstore/wire/message.h"
#include "server/stores/dense_store.h"
#include "server/stores/row_store.h"

namespace kvtrain {
namespace {

using proto::Request;

constexpr size_t kMostRememberedErrors = 1024;

absl::Status ReadSpecs(Call& call) {
  if (call.request.has_push()) {
    KVTRAIN_ASSIGN(call.push, FromProto(call.request.push()));
  }
  if (call.request.has_pull()) {
    KVTRAIN_ASSIGN(call.pull, FromProto(call.request.pull()));
  }
  return absl::OkStatus();
}

}  // namespace

Call Call::Read(size_t rank, const Request& request) {
  Call call{rank, request};
  call.error = ReadSpecs(call);
  return call;
}

Partition::Partition(uint32_t index, size_t partitions, size_t workers, Desk& desk)
    : index_(index), partitions_(partitions), desk_(desk), roster_(workers), senders_(workers) {}

void Partition::Take(const Call& call, const proto::Part& part, const Bytes& frame) {
  Sender& sender = senders_[call.rank];
  const uint64_t sequence = part.sequence();
  // The worker learns of a gap from its next receipt, and sends everything from there again.
  if (sequence > sender.received + 1) return;
  const bool fresh = sequence > sender.received;
  if (fresh) ++sender.received;

  sender.oldest_open = std::max(sender.oldest_open, std::min(part.oldest_open(), sequence));
  sender.errors.erase(sender.errors.begin(), sender.errors.lower_bound(sender.oldest_open));
  if (!fresh) {
    if (sequence < sender.oldest_open || sender.waiting.contains(sequence)) return;
    if (const auto error = sender.errors.find(sequence); error != sender.errors.end()) {
      return Finish(call.rank, sequence, absl::Status(error->second));
    }
  }
  if (const absl::Status status = Handle(call, part, frame, fresh); !status.ok()) {
    Finish(call.rank, sequence, status);
  }
}

absl::Status Partition::Handle(const Call& call, const proto::Part& part, const Bytes& frame,
                               bool fresh) {
  KVTRAIN_TRY(call.error);
  const Request& request = call.request;
  // A join completes only when all that came before it has taken effect.
  const bool long_done = !fresh && request.generation() < generation_;
  if (!long_done && request.generation() != generation_) {
    return Invalid("worker ", call.rank, " counts ", request.generation(), " joins, not ",
                   generation_);
  }
  if (fresh && !roster_.IsActive(call.rank)) {
    return Invalid("worker ", call.rank, " has joined or left");
  }

  switch (request.action()) {
    case Request::EXCHANGE:
      if (!long_done) return Exchange(call, part, frame, fresh);
      break;
    case Request::BARRIER:
    case Request::JOIN:
      if (!long_done) return EnterFence(call, part.sequence());
      break;
    case Request::DECLARE:
    case Request::INIT:
    case Request::REPLACE:
      if (fresh) KVTRAIN_TRY(Declare(call, part.chunk(), frame));
      break;
    case Request::STAGE:
      if (fresh) {
        KVTRAIN_ASSIGN(Shard* const shard, FindShard(call, part));
        shard->staged[call.rank] = frame;
      }
      break;
    case Request::LEAVE:
      roster_.Leave(call.rank);
      AfterRetirement();
      break;
    default:
      return Invalid("unknown action ", request.action());
  }
  Finish(call.rank, part.sequence(), absl::OkStatus());
  return absl::OkStatus();
}

absl::Status Partition::Declare(const Call& call, uint64_t chunk, const Bytes& frame) {
  const Request& request = call.request;
  KVTRAIN_ASSIGN(KeyLayout declared, KeyLayout::Create(request.key(), request.spec(), partitions_));
  if (declared.is_dense() ? chunk >= declared.chunks() || declared.PartitionOfChunk(chunk) != index_
                          : chunk != 0) {
    return Invalid(declared.Label(), " has no chunk ", chunk, " in partition ", index_);
  }
  KeyEntry& entry = keys_.try_emplace(request.key(), KeyEntry{std::move(declared)}).first->second;
  const KeyLayout& layout = entry.layout;
  KVTRAIN_TRY(layout.CheckSameSpec(request.spec()));

  if (!entry.shards.contains(chunk)) {
    std::unique_ptr<Store> store;
    if (layout.is_dense()) {
      store = std::make_unique<DenseStore>(layout, chunk, desk_.budget);
    } else {
      store = std::make_unique<RowStore>(layout, index_, desk_.budget);
    }
    entry.shards.emplace(chunk, Shard{layout, std::move(store),
                                      Rounds(layout.spec(), roster_.size()), layout.is_table()});
  }
  Shard& shard = entry.shards.at(chunk);
  if (request.action() == Request::DECLARE || (request.action() == Request::INIT && shard.loaded))
    return absl::OkStatus();
  if (call.rank != 0) return Invalid("only worker 0 gives first values");
  KVTRAIN_TRY(Within(layout.Label(), shard.store->Load(frame, desk_.scratch)));
  shard.loaded = true;
  Advance(shard);
  return absl::OkStatus();
}

absl::StatusOr<Partition::Shard*> Partition::FindShard(const Call& call, const proto::Part& part) {
  const auto entry = keys_.find(call.request.key());
  if (entry == keys_.end() || !entry->second.shards.contains(part.chunk())) {
    return absl::NotFoundError(absl::StrCat("unknown key ", Quoted(call.request.key())));
  }
  return &entry->second.shards.at(part.chunk());
}

absl::Status Partition::Exchange(const Call& call, const proto::Part& part, const Bytes& frame,
                                 bool fresh) {
  KVTRAIN_ASSIGN(Shard* const found, FindShard(call, part));
  Shard& shard = *found;
  const auto about_key = [&](const absl::Status& status) {
    return status.ok() ? status : Within(shard.layout.Label(), status);
  };
  if (shard.waiters.size() > roster_.size() * (kRoundWindow + 1)) {
    return about_key(absl::ResourceExhaustedError("too many requests are waiting"));
  }

  const Bytes ids = call.push ? Bytes() : frame;
  if (call.pull) {
    KVTRAIN_TRY(CheckPull(shard.layout, *call.pull));
    KVTRAIN_TRY(about_key(shard.store->CheckIds(ids)));
  }
  const uint64_t round = call.request.round();
  if (call.push && fresh) {
    KVTRAIN_TRY(CheckPush(shard.layout, *call.push));
    const auto staged = shard.staged.extract(call.rank);
    const Bytes& values = call.push->staged && staged ? staged.mapped() : frame;
    if (call.push->has_gradient) {
      KVTRAIN_TRY(about_key(shard.store->CheckValues(call.push->codec.encoding, values)));
    }
    KVTRAIN_TRY(about_key(shard.rounds.Add(call.rank, round, *call.push, values)));
  }
  shard.waiters.push_back({call.rank, part.sequence(), round, call.push.has_value(), call.pull, ids,
                           part.view_version()});
  senders_[call.rank].waiting[part.sequence()] = &shard;
  Advance(shard);
  return absl::OkStatus();
}

void Partition::Advance(Shard& shard) {
  if (!shard.loaded) return;
  // Waiters are answered before each round, so that none sees a later one than its own.
  Answer(shard, absl::OkStatus());
  while (const std::optional<absl::StatusOr<Round>> round = shard.rounds.Close(roster_)) {
    absl::Status status = round->status();
    if (status.ok() && !(*round)->terms.empty())
      status = shard.store->Apply(**round, desk_.scratch);
    step_ = std::max(step_, ++shard.closed);
    Answer(shard, status);
  }
}

void Partition::Answer(Shard& shard, const absl::Status& last_round) {
  std::erase_if(shard.waiters, [&](const Waiter& waiter) {
    if (!shard.rounds.Reached(waiter.rank, waiter.round, waiter.pull.has_value(), roster_)) {
      return false;
    }
    if (waiter.pushes && !last_round.ok()) {
      Finish(waiter.rank, waiter.sequence, Within(shard.layout.Label(), last_round));
      return true;
    }
    proto::Reply reply;
    Bytes frame;
    if (waiter.pull)
      frame = shard.store->Read(*waiter.pull, waiter.ids, waiter.view_version, reply);
    Finish(waiter.rank, waiter.sequence, absl::OkStatus(), std::move(reply), std::move(frame));
    return true;
  });
}

absl::Status Partition::EnterFence(const Call& call, uint64_t sequence) {
  Sender& sender = senders_[call.rank];
  if (sender.fence) return Invalid("worker ", call.rank, " is already in a barrier or a join");
  sender.waiting[sequence] = nullptr;
  if (call.request.action() == Request::JOIN) {
    sender.fence = Fence{sequence};
    roster_.Join(call.rank);
    AfterRetirement();
  } else {
    sender.fence = Fence{sequence, call.request.round()};
    sender.barriers = std::max(sender.barriers, call.request.round());
    AdvanceFences();
  }
  return absl::OkStatus();
}

void Partition::AfterRetirement() {
  for (auto& [name, entry] : keys_) {
    for (auto& [chunk, shard] : entry.shards) Advance(shard);
  }
  AdvanceFences();
}

void Partition::AdvanceFences() {
  const bool all_joined = roster_.active() == 0 && !HasOpenRounds();
  uint64_t barriers_passed = UINT64_MAX;
  for (size_t rank = 0; rank < senders_.size(); ++rank) {
    if (roster_.IsActive(rank))
      barriers_passed = std::min(barriers_passed, senders_[rank].barriers);
  }

  bool join_completed = false;
  for (size_t rank = 0; rank < senders_.size(); ++rank) {
    std::optional<Fence>& fence = senders_[rank].fence;
    if (!fence || (fence->barrier ? *fence->barrier > barriers_passed : !all_joined)) continue;
    join_completed |= !fence->barrier;
    Finish(rank, fence->sequence, absl::OkStatus());
    fence.reset();
  }
  if (!join_completed) return;

  ++generation_;
  roster_.Reopen();
  for (Sender& sender : senders_) sender.barriers = 0;
  for (auto& [name, entry] : keys_) {
    for (auto& [chunk, shard] : entry.shards) shard.rounds.Restart();
  }
}

std::vector<size_t> Partition::MissingFrom(const Fence& fence) const {
  return roster_.ActiveWhere(
      [&](size_t rank) { return !fence.barrier || senders_[rank].barriers < *fence.barrier; });
}

bool Partition::HasOpenRounds() const {
  for (const auto& [name, entry] : keys_) {
    for (const auto& [chunk, shard] : entry.shards) {
      if (!shard.rounds.idle()) return true;
    }
  }
  return false;
}

void Partition::Finish(size_t rank, uint64_t sequence, const absl::Status& status,
                       proto::Reply reply, Bytes frame) {
  Sender& sender = senders_[rank];
  sender.waiting.erase(sequence);
  if (!status.ok()) {
    ToProto(status, *reply.mutable_error());
    sender.errors[sequence] = status;
    if (sender.errors.size() > kMostRememberedErrors) sender.errors.erase(sender.errors.begin());
  }
  reply.set_partition(index_);
  reply.set_sequence(sequence);
  desk_.answers.push_back({rank, std::move(reply), std::move(frame)});
}

void Partition::AddToReceipt(size_t rank, proto::Receipt& receipt) const {
  const Sender& sender = senders_[rank];
  proto::Receipt::Stream& stream = *receipt.add_streams();
  stream.set_partition(index_);
  stream.set_received(sender.received);
  if (!receipt.audit() || sender.waiting.empty()) return;
  for (const auto& [sequence, shard] : sender.waiting) stream.add_waiting(sequence);
  if (receipt.stall().empty()) receipt.set_stall(DescribeStall(rank));
}

std::string Partition::DescribeStall(size_t rank) const {
  const Sender& sender = senders_[rank];
  const uint64_t sequence = sender.waiting.begin()->first;
  const Shard* shard = sender.waiting.begin()->second;
  if (shard == nullptr) {
    return absl::StrCat(sender.fence->barrier ? "a barrier" : "a join", " waits for ",
                        NameRanks(proto::ROLE_WORKER, MissingFrom(*sender.fence)));
  }
  if (!shard->loaded) return shard->layout.Label() + " waits for its init by worker 0";
  const auto waiter = std::find_if(shard->waiters.begin(), shard->waiters.end(), [&](auto& each) {
    return each.rank == rank && each.sequence == sequence;
  });
  return absl::StrCat(
      "round ", waiter->round, " of ", shard->layout.Label(), " waits for ",
      NameRanks(proto::ROLE_WORKER, shard->rounds.Laggards(waiter->round, roster_)));
}

}  // namespace kvtrain
