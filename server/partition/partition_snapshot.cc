// How a partition is copied to a learner.
#include <algorithm>
#include <array>
#include <climits>
#include <string>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"
#include "server/partition/partition.h"

namespace kvtrain {
namespace {

constexpr size_t kStateSection = 0;
constexpr std::array kImageTensors = {&ShardImage::values, &ShardImage::state, &ShardImage::view,
                                      &ShardImage::residual, &ShardImage::broadcast};

void AddImage(const ShardImage& image, proto::ShardState& state, Sections& sections) {
  state.add_image_frames(AddSection(CopyOf(&image.counters, sizeof(image.counters)), sections));
  for (const auto tensor : kImageTensors)
    state.add_image_frames(AddSection(image.*tensor, sections));
}

absl::StatusOr<ShardImage> ImageOf(const proto::ShardState& state, const Sections& sections) {
  const auto& frames = state.image_frames();
  if (frames.size() != 1 + std::ssize(kImageTensors) ||
      *std::max_element(frames.begin(), frames.end()) >= sections.size() ||
      sections[frames[0]].size() != sizeof(ShardCounters)) {
    return Invalid("a shard's image is malformed");
  }
  ShardImage image{.counters = LoadAt<ShardCounters>(sections[frames[0]].data())};
  auto frame = frames.begin();
  for (const auto tensor : kImageTensors) image.*tensor = sections[*++frame];
  return image;
}

}  // namespace

PartitionSnapshot Partition::Snapshot() {
  AnswerFetching();
  PartitionSnapshot snapshot{Sections(kStateSection + 1)};
  Sections& sections = snapshot.sections;
  size_t stored = 0;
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
      if (!shard.IsStored()) continue;
      ShardImage image = shard.store->Cut(Cutting::kReplica);
      AddImage(image, saved, sections);
      if (image.rows) {
        snapshot.sources.push_back({stored, RowKind::kRows, std::move(image.rows)});
        snapshot.sources.push_back({stored, RowKind::kCandidates, std::move(image.candidates)});
      }
      ++stored;
    }
  }
  const std::string bytes = state.SerializeAsString();
  sections[kStateSection] = CopyOf(bytes.data(), bytes.size());
  return snapshot;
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

absl::Status Partition::BeginRestore(const Sections& sections) {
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
  for (const StoredShard& shard : StoredShards()) restoring_.push_back(&shard.store);
  return absl::OkStatus();
}

absl::Status Partition::RestoreRows(size_t shard, RowKind kind, const RowBatch& batch) {
  if (shard >= restoring_.size()) return Invalid("it has no shard ", shard);
  return restoring_[shard]->RestoreRows(kind, batch);
}

void Partition::EndRestore() {
  for (Store* store : std::exchange(restoring_, {})) store->EndRestore();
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
  if (shard.IsStored()) {
    KVTRAIN_ASSIGN(const ShardImage image, ImageOf(state, sections));
    KVTRAIN_TRY(shard.store->BeginRestore(image, Restoring::kReplica));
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
