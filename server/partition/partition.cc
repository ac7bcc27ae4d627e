#include "server/partition/partition.h"

#include <algorithm>
#include <set>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/checkpoint_op.h"
#include "kvstore/wire/limits.h"
#include "kvstore/wire/message.h"
#include "server/storage/collection_store.h"
#include "server/storage/dense_store.h"
#include "server/storage/gather_store.h"
#include "server/storage/row_store.h"

namespace kvtrain {
namespace {

using proto::Request;

absl::Status ReadSpecs(Call& call) {
  if (call.request.has_push()) {
    KVTRAIN_ASSIGN(call.push, FromProto(call.request.push()));
  }
  if (call.request.has_pull()) {
    KVTRAIN_ASSIGN(call.pull, FromProto(call.request.pull()));
  }
  return absl::OkStatus();
}

// Builds the label only for an error.
absl::Status AboutKey(const KeyLayout& layout, const absl::Status& status) {
  return status.ok() ? status : Within(layout.Label(), status);
}

}  // namespace

Call Call::Read(size_t rank, const Request& request) {
  Call call{rank, request};
  call.error = ReadSpecs(call);
  return call;
}

absl::Status Partition::Shard::CheckPush(const PushSpec& push, const Bytes& values) const {
  KVTRAIN_TRY(kvtrain::CheckPush(layout, push));
  if (!push.has_gradient) return absl::OkStatus();
  return AboutKey(layout, store->CheckValues(push.codec.encoding, values));
}

absl::Status Partition::Shard::CheckPull(const PullSpec& pull, const Bytes& ids) const {
  KVTRAIN_TRY(kvtrain::CheckPull(layout, pull));
  return AboutKey(layout, store->CheckIds(ids));
}

absl::Status Partition::Shard::Apply(const Round& round, Scratch& scratch) {
  const uint64_t before = RowsVersion();
  for (Shard* table : tables) ++table->changes;
  if (std::ranges::none_of(tables, [](const Shard* table) { return table->layout.evicts(); })) {
    changed_rows.Record(layout, round, before, RowsVersion());
  }
  return store->Apply(round, scratch);
}

uint64_t Partition::Shard::RowsVersion() const {
  uint64_t version = 1;
  for (const Shard* table : tables) version += table->changes;
  return version;
}

Partition::Partition(uint32_t index, const proto::Membership& membership, ThreadContext& context)
    : index_(index),
      partitions_(membership.placements_size()),
      context_(context),
      coordinator_(membership, /*decides=*/index == 0),
      senders_(coordinator_.states().size()) {}

void Partition::Demote() {
  AnswerFetching();
  is_primary_ = false;
}

void Partition::UpdateWorkers(const proto::WorkerUpdate& worker_update) {
  AnswerFetching();
  coordinator_.SetEpoch(worker_update.epoch());
  for (size_t rank = 0; rank < senders_.size(); ++rank) {
    const uint64_t incarnation = worker_update.incarnations(static_cast<int>(rank));
    if (incarnation == coordinator_.IncarnationOf(rank)) continue;
    coordinator_.Replace(rank, incarnation);
    senders_[rank] = {};
    ForEachShard([rank](Shard& shard) {
      shard.rounds.Forget(rank);
      shard.staged.erase(rank);
      std::erase_if(shard.waiters, [rank](const Waiter& waiter) { return waiter.rank == rank; });
    });
  }
  AdvanceAll();
}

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

absl::Status Partition::CheckWorkerState(const Call& call, bool fresh) const {
  const Request& request = call.request;
  if (checkpoint::KeepsNoOrder(request.action())) return absl::OkStatus();
  const WorkerStates::State worker_state = coordinator_.states().Of(call.rank);
  if (worker_state == WorkerStates::kOutside) {
    const Request::Action action = request.action();
    if (!call.push && action != Request::BARRIER && action != Request::JOIN &&
        action != Request::LOAD) {
      return absl::OkStatus();
    }
    return Invalid("worker ", call.rank, " has not entered the job");
  }
  const uint64_t generation = coordinator_.generation();
  if (fresh ? request.generation() != generation : request.generation() > generation) {
    return Invalid("worker ", call.rank, " counts ", request.generation(), " joins, not ",
                   generation);
  }
  if (fresh && worker_state != WorkerStates::kActive) {
    return Invalid("worker ", call.rank, " has joined or left");
  }
  return absl::OkStatus();
}

absl::Status Partition::Handle(const Call& call, const proto::Part& part, const Bytes& frame,
                               bool fresh) {
  KVTRAIN_TRY(call.error);
  KVTRAIN_TRY(CheckWorkerState(call, fresh));
  const Request& request = call.request;
  // A request from before the last join has taken effect, since a join waits for that.
  const bool long_done = request.generation() < coordinator_.generation() &&
                         coordinator_.states().Of(call.rank) != WorkerStates::kOutside;
  proto::Reply reply;
  switch (request.action()) {
    case Request::EXCHANGE:
      if (!long_done) return Exchange(call, part, frame, fresh);
      break;
    case Request::BARRIER:
    case Request::JOIN:
    case Request::REQUEST_ADMISSION:
    case Request::ADMIT:
      if (!long_done || request.action() == Request::REQUEST_ADMISSION) {
        KVTRAIN_TRY(coordinator_.Enter(call.rank, request, part.sequence()));
        senders_[call.rank].waiting[part.sequence()] = nullptr;
        request.action() == Request::JOIN ? AdvanceAll() : AdvanceCoordinator();
        return absl::OkStatus();
      }
      if (auto admission = coordinator_.AdmissionAt(request.generation() + 1, 0)) {
        *reply.mutable_admission() = *std::move(admission);
      }
      break;
    case Request::DECLARE:
    case Request::INIT:
    case Request::REPLACE:
      if (fresh) KVTRAIN_TRY(Declare(call, part.chunk(), frame));
      break;
    case Request::STAGE:
    case Request::WRITE:
    case Request::CONFIGURE:
      if (fresh) KVTRAIN_TRY(ApplyOutsideRounds(call, part, frame));
      break;
    case Request::USE_FILES:
    case Request::POLL_SAVE:
    case Request::LOAD:
      if (request.action() == Request::LOAD ? fresh : is_primary_) {
        KVTRAIN_ASSIGN(*reply.mutable_result(), UseFiles(request));
      }
      break;
    case Request::REQUEST_SAVE:
      if (fresh) coordinator_.SetSaveRequest(request.task());
      coordinator_.ListJoined(reply);
      break;
    case Request::REPORT_SAVE:
      if (fresh) coordinator_.ReportSave(call.rank, request);
      break;
    case Request::WATCH_SAVE:
      if (fresh && !request.task().empty())
        coordinator_.BeginBackgroundSave(call.rank, request.task());
      *reply.mutable_background_save() = coordinator_.background_save();
      break;
    case Request::LEAVE:
      coordinator_.Leave(call.rank);
      AdvanceAll();
      break;
    default:
      return Invalid("unknown action ", request.action());
  }
  Finish(call.rank, part.sequence(), absl::OkStatus(), std::move(reply));
  return absl::OkStatus();
}

absl::Status Partition::Declare(const Call& call, uint64_t chunk, const Bytes& frame) {
  const Request& request = call.request;
  KVTRAIN_ASSIGN(Shard* const shard, AddShard(request.key(), request.spec(), chunk));
  // A worker that comes late runs its program from the start, which must not rewind the job.
  const bool replaces =
      request.action() == Request::REPLACE && coordinator_.states().IsActive(call.rank);
  if (request.action() == Request::DECLARE || (shard->loaded && !replaces)) return absl::OkStatus();
  if (call.rank != 0) return Invalid("only worker 0 gives first values");
  AnswerFetching();
  ++shard->changes;
  KVTRAIN_TRY(AboutKey(shard->layout, shard->store->Load(frame, context_.scratch)));
  shard->loaded = true;
  Advance(*shard);
  // A join may have waited for nothing but this key's rounds.
  if (coordinator_.states().Count(WorkerStates::kJoined) > 0) AdvanceCoordinator();
  return absl::OkStatus();
}

absl::StatusOr<Partition::Shard*> Partition::AddShard(const std::string& name,
                                                      const proto::KeySpec& spec, uint64_t chunk) {
  KVTRAIN_ASSIGN(KeyLayout declared, KeyLayout::Create(name, spec, partitions_));
  if (declared.is_dense() ? chunk >= declared.chunks() || declared.PartitionOfChunk(chunk) != index_
                          : chunk != 0) {
    return Invalid(declared.Label(), " has no chunk ", chunk, " in partition ", index_);
  }
  KVTRAIN_ASSIGN(const std::vector<Shard*> tables, FindTablesOf(declared));
  KeyEntry& entry = keys_.try_emplace(name, KeyEntry{std::move(declared)}).first->second;
  const KeyLayout& layout = entry.layout;
  KVTRAIN_TRY(layout.CheckSameSpec(spec));

  if (!entry.shards.contains(chunk)) {
    Shard added{layout, MakeStore(layout, chunk, tables), Rounds(layout.spec(), senders_.size()),
                /*loaded=*/layout.is_table() || layout.is_collection() || layout.is_gather()};
    Shard& shard = entry.shards.emplace(chunk, std::move(added)).first->second;
    shard.tables = tables;
    if (layout.is_table()) shard.tables.push_back(&shard);
  }
  return &entry.shards.at(chunk);
}

absl::StatusOr<std::vector<Partition::Shard*>> Partition::FindTablesOf(
    const KeyLayout& collection) {
  std::vector<Shard*> tables;
  if (!collection.is_collection()) return tables;
  for (const proto::KeySpec::Table& table : collection.spec().tables()) {
    const auto found = keys_.find(table.name());
    if (found == keys_.end() || !found->second.layout.is_table() ||
        found->second.layout.row_width() != table.dim()) {
      return Invalid(collection.Label(), ": there is no table ", Quoted(table.name()),
                     " with rows of ", table.dim());
    }
    tables.push_back(&found->second.shards.at(0));
  }
  return tables;
}

std::unique_ptr<Store> Partition::MakeStore(const KeyLayout& layout, uint64_t chunk,
                                            std::span<Shard* const> tables) {
  if (layout.is_gather()) return std::make_unique<GatherStore>(senders_.size(), context_.arena);
  if (layout.is_dense()) {
    return std::make_unique<DenseStore>(layout, chunk, context_.budget, context_.arena);
  }
  if (!layout.is_collection()) {
    return std::make_unique<RowStore>(layout, index_, context_.budget, context_.arena,
                                      context_.disk);
  }
  std::vector<RowStore*> stores;
  for (const Shard* table : tables) stores.push_back(static_cast<RowStore*>(table->store.get()));
  return std::make_unique<CollectionStore>(layout, std::move(stores), context_.arena);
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
  if (shard.waiters.size() > senders_.size() * (kRoundWindow + 1)) {
    return AboutKey(shard.layout, absl::ResourceExhaustedError("too many requests are waiting"));
  }

  const Bytes ids = call.push ? Bytes() : frame;
  if (call.pull) KVTRAIN_TRY(shard.CheckPull(*call.pull, ids));
  const uint64_t round = call.request.round();
  if (call.push && fresh) {
    const auto staged = shard.staged.find(call.rank);
    const Bytes values = call.push->staged && staged != shard.staged.end() ? staged->second : frame;
    if (!call.push->measures) shard.staged.erase(call.rank);
    KVTRAIN_TRY(shard.CheckPush(*call.push, values));
    KVTRAIN_TRY(AboutKey(shard.layout, shard.rounds.Add(call.rank, round, *call.push, values)));
  }
  shard.waiters.push_back({call.rank, part.sequence(), round, call.push.has_value(), call.pull, ids,
                           part.view_version()});
  senders_[call.rank].waiting[part.sequence()] = &shard;
  Advance(shard);
  return absl::OkStatus();
}

absl::Status Partition::ApplyOutsideRounds(const Call& call, const proto::Part& part,
                                           const Bytes& frame) {
  KVTRAIN_ASSIGN(Shard* const shard, FindShard(call, part));
  const Request& request = call.request;
  if (request.action() == Request::STAGE) {
    shard->staged[call.rank] = frame;
    return absl::OkStatus();
  }
  if (request.action() == Request::CONFIGURE) {
    KVTRAIN_ASSIGN(const OptimizerSetting setting, FromProto(request.optimizer()));
    shard->rounds.Configure(call.rank, setting, coordinator_.states());
    Advance(*shard);
    return absl::OkStatus();
  }
  KVTRAIN_TRY(CheckWrite(shard->layout, request.write()));
  if (!shard->loaded) return Invalid(shard->layout.Label(), " has no first values yet");
  AnswerFetching();
  ++shard->changes;
  return AboutKey(shard->layout, shard->store->Write(request.write(), frame));
}

absl::StatusOr<std::string> Partition::UseFiles(const Request& request) {
  if (!context_.run_checkpoint_op) return absl::UnimplementedError("this server uses no files");
  if (request.action() == Request::POLL_SAVE) {
    return context_.run_checkpoint_op(request.action(), request.task(), {index_, partitions_, {}});
  }
  AnswerFetching();
  absl::StatusOr<std::string> result = context_.run_checkpoint_op(
      request.action(), request.task(), {index_, partitions_, StoredShards()});
  if (request.action() != Request::LOAD) return result;
  context_.failure.Update(result.status());
  ForEachShard([](Shard& shard) { ++shard.changes; });
  return result;
}

std::vector<StoredShard> Partition::StoredShards() {
  std::set<const Shard*> tables_in_open_rounds;
  ForEachShard([&](const Shard& shard) {
    if (!shard.rounds.idle())
      tables_in_open_rounds.insert(shard.tables.begin(), shard.tables.end());
  });
  std::vector<StoredShard> stored;
  for (auto& [name, entry] : keys_) {
    for (auto& [chunk, shard] : entry.shards) {
      if (!shard.IsStored()) continue;
      stored.push_back({shard.layout, chunk, *shard.store,
                        !shard.rounds.idle() || tables_in_open_rounds.contains(&shard)});
    }
  }
  return stored;
}

uint64_t Partition::rows() const {
  uint64_t rows = 0;
  for (const auto& [name, entry] : keys_) {
    if (!entry.layout.is_dense() && !entry.shards.empty()) rows += entry.shards.at(0).store->rows();
  }
  return rows;
}

void Partition::Advance(Shard& shard) {
  if (!shard.loaded) return;
  // Waiters are answered before each round, so that none sees a later one than its own.
  Answer(shard, absl::OkStatus());
  while (const std::optional<absl::StatusOr<Round>> round =
             shard.rounds.Close(coordinator_.states())) {
    absl::Status status = round->status();
    if (status.ok() && (*round)->measures) {
      shard.squared_norm =
          (*round)->terms.empty() ? 0 : shard.store->SquaredNorm(**round, context_.scratch);
    } else if (status.ok() && !(*round)->terms.empty()) {
      if (!shard.layout.is_dense()) AnswerFetching();
      status = shard.Apply(**round, context_.scratch);
    }
    step_ = std::max(step_, ++shard.closed);
    Answer(shard, status);
  }
}

void Partition::AdvanceAll() {
  ForEachShard([this](Shard& shard) { Advance(shard); });
  AdvanceCoordinator();
}

void Partition::AdvanceCoordinator() {
  WorkerCoordinator::Progress progress = coordinator_.Advance([this] {
    bool idle = true;
    ForEachShard([&](const Shard& shard) { idle &= shard.rounds.idle(); });
    return idle;
  });
  if (progress.new_generation) ForEachShard([](Shard& shard) { shard.rounds.Restart(); });
  if (!progress.newcomers.empty()) {
    ForEachShard(
        [&](Shard& shard) { shard.rounds.Admit(progress.newcomers, coordinator_.states()); });
  }
  for (auto& [rank, sequence, admission] : progress.passed) {
    proto::Reply reply;
    if (admission) *reply.mutable_admission() = *std::move(admission);
    Finish(rank, sequence, absl::OkStatus(), std::move(reply));
  }
}

}  // namespace kvtrain
