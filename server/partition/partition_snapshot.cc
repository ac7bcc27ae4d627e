// How a partition is copied to a learner.
#include <algorithm>
#include <climits>
#include <string>

#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"
#include "server/checkpoint/snapshot.h"
#include "server/partition/partition.h"

namespace kvtrain {
namespace {

constexpr size_t kValuesSection = 0;
constexpr size_t kStateSection = 1;

}  // namespace

Sections Partition::Snapshot() {
  Sections sections(kStateSection + 1);
  proto::PartitionState state;
  *state.mutable_coordinator() = coordinator_.Save();
  for (const Sender& sender : senders_) {
    proto::SenderState& saved = *state.add_senders();
    saved.set_received(sender.received);
    saved.set_oldest_open(sender.oldest_open);
    for (const auto& [sequence, error] : sender.errors) {
      proto::SenderState::Refusal& refusal = *saved.add_errors();
      refusal.set_sequence(sequence);
      ToProto(error, *refusal.mutable_error());
    }
  }
  for (const auto& [name, entry] : keys_) {
    proto::KeyState& key = *state.add_keys();
    key.set_name(name);
    *key.mutable_spec() = entry.layout.spec();
    for (const auto& [chunk, shard] : entry.shards) {
      proto::ShardState& saved = *key.add_shards();
      saved.set_chunk(chunk);
      SaveShard(shard, saved, sections);
    }
  }
  const std::string bytes = state.SerializeAsString();
  sections[kStateSection] = CopyOf(bytes.data(), bytes.size());
  sections[kValuesSection] = SnapshotOf({index_, partitions_, StoredShards()});
  return sections;
}

void Partition::SaveShard(const Shard& shard, proto::ShardState& state, Sections& sections) {
  state.set_loaded(shard.loaded);
  state.set_closed(shard.closed);
  state.set_changes(shard.changes);
  state.set_squared_norm(shard.squared_norm);
  if (shard.layout.is_gather()) {
    proto::Reply unused;
    state.set_gathered_frame(AddSection(shard.store->Read({}, {}, 0, unused), sections));
  }
  shard.rounds.Save(*state.mutable_rounds(), sections);
  for (const Waiter& waiter : shard.waiters) {
    proto::ShardState::Waiter& saved = *state.add_waiters();
    saved.set_rank(waiter.rank);
    saved.set_sequence(waiter.sequence);
    saved.set_round(waiter.round);
    saved.set_pushes(waiter.pushes);
    if (waiter.pull) ToProto(*waiter.pull, *saved.mutable_pull());
    saved.set_ids_frame(AddSection(waiter.ids, sections));
    saved.set_view_version(waiter.view_version);
  }
  for (const auto& [rank, frame] : shard.staged) {
    proto::ShardState::Staged& saved = *state.add_staged();
    saved.set_rank(rank);
    saved.set_frame(AddSection(frame, sections));
  }
}

absl::Status Partition::Restore(const Sections& sections) {
  proto::PartitionState state;
  if (sections.size() <= kStateSection || sections[kStateSection].size() > INT_MAX ||
      !state.ParseFromArray(sections[kStateSection].data(),
                            static_cast<int>(sections[kStateSection].size())) ||
      state.senders_size() != std::ssize(senders_)) {
    return Invalid("its state is malformed");
  }
  KVTRAIN_TRY(coordinator_.Restore(state.coordinator()));
  for (int rank = 0; rank < state.senders_size(); ++rank) {
    const proto::SenderState& saved = state.senders(rank);
    Sender& sender = senders_[rank];
    sender.received = saved.received();
    sender.oldest_open = saved.oldest_open();
    for (const proto::SenderState::Refusal& refusal : saved.errors()) {
      sender.errors[refusal.sequence()] = FromProto(refusal.error());
    }
    const proto::CoordinatorState::Worker& worker = state.coordinator().workers(rank);
    if (worker.has_fence()) sender.waiting[worker.fence().sequence()] = nullptr;
  }
  // A collection needs its tables.
  std::stable_partition(state.mutable_keys()->pointer_begin(), state.mutable_keys()->pointer_end(),
                        [](const proto::KeyState* key) {
                          return key->spec().layout() != proto::KeySpec::COLLECTION;
                        });
  for (const proto::KeyState& key : state.keys()) {
    for (const proto::ShardState& saved : key.shards()) {
      KVTRAIN_ASSIGN(Shard* const shard, AddShard(key.name(), key.spec(), saved.chunk()));
      KVTRAIN_TRY(RestoreShard(saved, sections, *shard));
    }
  }
  return RestoreSnapshot({index_, partitions_, StoredShards()}, sections[kValuesSection]);
}

absl::Status Partition::RestoreShard(const proto::ShardState& state, const Sections& sections,
                                     Shard& shard) {
  shard.loaded = state.loaded();
  shard.closed = state.closed();
  shard.changes = state.changes();
  shard.squared_norm = state.squared_norm();
  step_ = std::max(step_, shard.closed);
  if (shard.layout.is_gather()) {
    KVTRAIN_ASSIGN(const Bytes gathered, SectionAt(sections, state.gathered_frame()));
    KVTRAIN_TRY(shard.store->Load(gathered, context_.scratch));
  }
  KVTRAIN_TRY(shard.rounds.Restore(
      state.rounds(), sections,
      [&](const PushSpec& push, const Bytes& frame) { return shard.CheckPush(push, frame); }));
  for (const proto::ShardState::Waiter& saved : state.waiters()) {
    if (saved.rank() >= senders_.size()) return Invalid("it has no worker ", saved.rank());
    Waiter waiter{saved.rank(), saved.sequence(), saved.round(), saved.pushes()};
    waiter.view_version = saved.view_version();
    KVTRAIN_ASSIGN(waiter.ids, SectionAt(sections, saved.ids_frame()));
    if (saved.has_pull()) {
      KVTRAIN_ASSIGN(waiter.pull, FromProto(saved.pull()));
      KVTRAIN_TRY(shard.CheckPull(*waiter.pull, waiter.ids));
    }
    senders_[waiter.rank].waiting[waiter.sequence] = &shard;
    shard.waiters.push_back(std::move(waiter));
  }
  for (const proto::ShardState::Staged& saved : state.staged()) {
    KVTRAIN_ASSIGN(shard.staged[saved.rank()], SectionAt(sections, saved.frame()));
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
