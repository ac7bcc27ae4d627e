#include "server/storage/dense_store.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"
#include "server/storage/sum_of_squares.h"

namespace kvtrain {
namespace {

// All workers get one reply. If they push with both codecs, it has the finer.
Broadcast BroadcastFor(const Round& round) {
  const auto has = [&](Encoding encoding) {
    return std::ranges::any_of(round.terms,
                               [&](const auto& term) { return term.codec.encoding == encoding; });
  };
  if (has(Encoding::kTwoBitAuto)) {
    return round.optimizer ? Broadcast::kAutoDifference : Broadcast::kAutoSum;
  }
  if (!has(Encoding::kTopK)) return Broadcast::kNothing;
  return round.optimizer ? Broadcast::kTopKDifference : Broadcast::kTopKSum;
}

}  // namespace

DenseStore::DenseStore(const KeyLayout& layout, uint64_t chunk, MemoryBudget& budget, Arena* arena)
    : layout_(layout), count_(layout.ChunkValues(chunk)), budget_(budget), arena_(arena) {}

absl::Status DenseStore::CheckValues(Encoding encoding, const Bytes& frame) const {
  if (frame.size() == EncodedBytes(encoding, count_)) return absl::OkStatus();
  return Invalid("a chunk of ", count_, " values cannot be ", frame.size(), " bytes");
}

absl::Status DenseStore::CheckIds(const Bytes& ids) const {
  return ids.empty() ? absl::OkStatus() : Invalid("a dense key is not pulled by ids");
}

void DenseStore::OwnRow(size_t bytes, size_t kept_bytes) {
  if (!saved_row_.expired()) budget_.AwaitRoomForImages();
  if (const auto saved = std::exchange(saved_row_, {}).lock()) saved->charge->Add(row_bytes_);
  if (bytes != row_bytes_ || !IsLastOwner(row_)) {
    std::shared_ptr<std::byte[]> own = AllocateFrame(bytes, arena_);
    std::copy_n(row_.get(), kept_bytes, own.get());
    // A row grows once, by the optimizer's state. In shared memory the old one would stay resident,
    // also in every worker that has read it. Elsewhere the call does nothing.
    if (bytes != row_bytes_ && IsLastOwner(row_)) {
      constexpr size_t kLargestPage = 64 << 10;
      madvise(row_.get(), row_bytes_ / kLargestPage * kLargestPage, MADV_REMOVE);
    }
    row_ = std::move(own);
    row_bytes_ = bytes;
  }
  std::fill_n(row_.get() + kept_bytes, bytes - kept_bytes, std::byte{0});
}

absl::Status DenseStore::Load(const Bytes& frame, Scratch& /*scratch*/) {
  const Codec whole{WholeEncoding(layout_.dtype())};
  KVTRAIN_TRY(CheckValues(whole.encoding, frame));
  KVTRAIN_TRY(budget_.Reserve(reserved_, layout_.WorkingBytes(count_)));
  OwnRow(layout_.WorkingBytes(count_), 0);
  cpu::Decode(whole, frame.data(), count_, {}, row_.get());
  clock_ = {};
  view_.clear();
  residual_.clear();
  snapshot_.reset();
  broadcast_ = Broadcast::kNothing;
  loaded_version_ = ++version_;
  return absl::OkStatus();
}

absl::Status DenseStore::Apply(const Round& round, Scratch& scratch) {
  const Broadcast broadcast = layout_.is_sync() ? BroadcastFor(round) : Broadcast::kNothing;
  const bool compress = broadcast != Broadcast::kNothing;
  const size_t state =
      round.optimizer ? cpu::StateValues(*round.optimizer, {count_, layout_.doubles()}) : 0;
  KVTRAIN_TRY(
      budget_.Reserve(reserved_, layout_.WorkingBytes((compress ? 2 : 1) * count_ + state)));

  if (round.drops_residual) residual_.clear();
  broadcast_ = broadcast;
  if (!compress || !round.optimizer) view_.clear();
  round.optimizer ? Step(round, scratch) : Replace(round);
  snapshot_.reset();
  ++version_;
  return absl::OkStatus();
}

// An optimizer would never recover from a NaN. Without one, loss scaling needs to see it.
void DenseStore::Sum(const Round& round, std::byte* out) const {
  for (const Round::Term& term : round.terms) {
    cpu::Decode(term.codec, term.frame.data(), count_,
                {.add = &term != round.terms.data(),
                 .scale = term.scale,
                 .marked_as_zero = round.optimizer.has_value()},
                out);
  }
}

double DenseStore::SquaredNorm(const Round& round, Scratch& scratch) const {
  scratch.sum.resize(std::max(scratch.sum.size(), layout_.WorkingBytes(count_)));
  Sum(round, scratch.sum.data());
  return SumOfSquares(scratch.sum.data(), count_, layout_.doubles());
}

void DenseStore::Replace(const Round& round) {
  OwnRow(row_bytes_, row_bytes_);
  Sum(round, row_.get());
  if (broadcast_ == Broadcast::kNothing) return;
  residual_.resize(count_);
  // The workers step on the sum, with an optimizer that is unknown here.
  cpu::Encode({.encoding = EncodingOf(broadcast_), .for_adaptive_optimizer = true}, floats(),
              count_, residual_.data(),
              encoded_.Prepare(BroadcastBytes(broadcast_, count_), arena_));
}

void DenseStore::Step(const Round& round, Scratch& scratch) {
  const bool compress = broadcast_ != Broadcast::kNothing;
  const size_t value_bytes = layout_.WorkingBytes(count_);
  const cpu::RowFormat format{count_, layout_.doubles()};
  const bool new_state = clock_.Advance(*round.optimizer, format);
  OwnRow(value_bytes + layout_.WorkingBytes(clock_.state_values()),
         new_state ? value_bytes : row_bytes_);
  if (compress && view_.empty()) view_.assign(floats(), floats() + count_);

  if (scratch.sum.size() < value_bytes) scratch.sum.resize(value_bytes);
  Sum(round, scratch.sum.data());
  std::byte* const row = row_.get();
  cpu::Update(*round.optimizer, clock_.step(), format, scratch.sum.data(), {&row, 1});

  if (!compress) return;
  const Codec codec{
      .encoding = EncodingOf(broadcast_),
      .for_adaptive_optimizer = !std::holds_alternative<optim::SGD>(*round.optimizer)};
  cpu::EncodeDifference(codec, floats(), count_, view_.data(),
                        encoded_.Prepare(BroadcastBytes(broadcast_, count_), arena_));
}

Bytes DenseStore::Read(const PullSpec& pull, const Bytes& /*ids*/, uint64_t view_version,
                       proto::Reply& reply) {
  if (pull.subject == proto::Pull::RESIDUAL) {
    return CopyOf(residual_.data(), residual_.size() * sizeof(float));
  }
  if (pull.subject == proto::Pull::OPTIMIZER_STATE) {
    clock_.ToHeader(count_, *reply.mutable_state());
    const size_t value_bytes = layout_.WorkingBytes(count_);
    return CopyOf(row_.get() + value_bytes, row_bytes_ - value_bytes);
  }
  if (CompressesReplies(pull.encoding)) return ReadCompressed(view_version, reply);
  const bool first_values = version_ == loaded_version_;
  return Snapshot(row_.get(), first_values ? WholeEncoding(layout_.dtype()) : pull.encoding, reply);
}

Bytes DenseStore::ReadCompressed(uint64_t view_version, proto::Reply& reply) {
  if (!IsSum(broadcast_)) {
    reply.set_view_version(version_);
    reply.set_difference(view_version == version_ ||
                         (view_version + 1 == version_ && broadcast_ != Broadcast::kNothing));
    if (view_version == version_) return {};
    if (!reply.difference()) {
      return Snapshot(view_.empty() ? floats() : view_.data(), Encoding::kFloat32, reply);
    }
  }
  reply.set_encoding(static_cast<proto::Encoding>(EncodingOf(broadcast_)));
  return encoded_.Slice(0, BroadcastBytes(broadcast_, count_));
}

Bytes DenseStore::Snapshot(const void* source, Encoding encoding, proto::Reply& reply) {
  const size_t bytes = EncodedBytes(encoding, count_);
  reply.set_encoding(static_cast<proto::Encoding>(encoding));
  // Workers have read a synchronous round's values before the next can close, so OwnRow seldom has
  // to copy them.
  if (source == row_.get() && encoding == layout_.working().encoding && layout_.is_sync()) {
    return {row_, source, bytes};
  }
  std::shared_ptr<std::byte[]> frame = snapshot_.lock();
  if (!frame || source != snapshot_source_ || encoding != snapshot_encoding_) {
    frame = AllocateFrame(bytes, arena_);
    cpu::Encode({encoding}, source, count_, nullptr, frame.get());
    snapshot_ = frame;
    snapshot_source_ = source;
    snapshot_encoding_ = encoding;
  }
  return {frame, frame.get(), bytes};
}

}  // namespace kvtrain
