// How a DenseStore gives and takes images.
#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"
#include "server/storage/dense_store.h"

namespace kvtrain {
namespace {

void AssignFloats(const Bytes& bytes, std::vector<float>& out) {
  out.resize(bytes.size() / sizeof(float));
  std::copy_n(bytes.data(), bytes.size(), reinterpret_cast<std::byte*>(out.data()));
}

Bytes CopyOfFloats(const std::vector<float>& values) {
  return values.empty() ? Bytes() : CopyOf(values.data(), values.size() * sizeof(float));
}

}  // namespace

// The row and the broadcast are shared, since the store copies them before it writes to them.
ShardImage DenseStore::Cut(Cutting purpose) {
  ShardImage image{.counters = clock_.ToCounters(),
                   .view = CopyOfFloats(view_),
                   .residual = CopyOfFloats(residual_)};
  image.counters.changes = version_;
  image.counters.first_version = loaded_version_;
  image.counters.broadcast_kind = static_cast<uint64_t>(broadcast_);
  if (broadcast_ != Broadcast::kNothing) {
    image.broadcast = encoded_.Slice(0, BroadcastBytes(broadcast_, count_));
  }

  Bytes row(row_, row_.get(), row_bytes_);
  if (purpose != Cutting::kReplica) {
    const auto saved = std::make_shared<SavedRow>(SavedRow{row_, budget_.NewImageCharge()});
    saved_row_ = saved;
    row = {saved, row_.get(), row_bytes_};
  }
  const size_t value_bytes = layout_.WorkingBytes(count_);
  image.values = row.Slice(0, value_bytes);
  image.state = row.Slice(value_bytes, row_bytes_ - value_bytes);
  return image;
}

absl::Status DenseStore::CheckImage(const ShardImage& image) const {
  const ShardCounters& counters = image.counters;
  const auto fits = [&](const Bytes& floats) {
    return floats.empty() || floats.size() == count_ * sizeof(float);
  };
  if (image.values.size() == layout_.WorkingBytes(count_) &&
      counters.state_values <= kMaxStatePerValue * (count_ + 1) &&
      image.state.size() == layout_.WorkingBytes(counters.state_values) && fits(image.view) &&
      fits(image.residual) && IsBroadcast(counters.broadcast_kind) &&
      image.broadcast.size() ==
          BroadcastBytes(static_cast<Broadcast>(counters.broadcast_kind), count_)) {
    return absl::OkStatus();
  }
  return Invalid("its tensors do not fit a chunk of ", count_, " values");
}

absl::Status DenseStore::BeginRestore(const ShardImage& image, Restoring what) {
  const ShardImage values_alone{.values = image.values};
  const ShardImage& saved = what == Restoring::kValues ? values_alone : image;
  KVTRAIN_TRY(CheckImage(saved));
  const size_t bytes = saved.values.size() + saved.state.size();
  KVTRAIN_TRY(
      budget_.Reserve(reserved_, bytes + std::max(saved.view.size(), saved.residual.size())));
  OwnRow(bytes, 0);
  std::copy_n(saved.state.data(), saved.state.size(),
              std::copy_n(saved.values.data(), saved.values.size(), row_.get()));
  clock_ = OptimizerClock(saved.counters);
  AssignFloats(saved.view, view_);
  AssignFloats(saved.residual, residual_);
  broadcast_ = static_cast<Broadcast>(saved.counters.broadcast_kind);
  if (!saved.broadcast.empty()) {
    std::copy_n(saved.broadcast.data(), saved.broadcast.size(),
                encoded_.Prepare(saved.broadcast.size()));
  }
  snapshot_.reset();

  if (what == Restoring::kReplica) {
    version_ = saved.counters.changes;
    loaded_version_ = saved.counters.first_version;
  } else {
    // Skip a version, since a worker that is one version behind would be sent the last difference.
    version_ += 2;
    loaded_version_ = saved.counters.changes == saved.counters.first_version ? version_ : 0;
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
