// How a DenseStore is changed outside its rounds.
#include <algorithm>

#include "kvstore/base/status.h"
#include "server/storage/dense_store.h"

namespace kvtrain {

absl::Status DenseStore::Write(const proto::Write& write, const Bytes& frame) {
  switch (write.subject()) {
    case proto::Write::ALL_VALUES:
      return WriteAll(frame);
    case proto::Write::SOME_VALUES:
      return WriteSome(frame);
    case proto::Write::OPTIMIZER_STATE:
      return WriteState(write.state(), frame);
    default:
      return WriteResidual(frame);
  }
}

absl::Status DenseStore::WriteAll(const Bytes& frame) {
  KVTRAIN_TRY(CheckValues(layout_.working().encoding, frame));
  OwnRow(row_bytes_, row_bytes_);
  std::copy_n(frame.data(), frame.size(), row_.get());
  view_.clear();
  InvalidateViews();
  return absl::OkStatus();
}

absl::Status DenseStore::WriteSome(const Bytes& frame) {
  const size_t value_bytes = layout_.WorkingBytes(1);
  const size_t entry_bytes = sizeof(uint32_t) + value_bytes;
  if (frame.size() % entry_bytes != 0) {
    return Invalid("a frame of ", frame.size(), " bytes does not hold entries of ", entry_bytes);
  }
  const size_t count = frame.size() / entry_bytes;
  for (size_t i = 0; i < count; ++i) {
    if (const auto position = LoadAt<uint32_t>(frame.data(), i); position >= count_) {
      return Invalid("a chunk of ", count_, " values has no value ", position);
    }
  }
  OwnRow(row_bytes_, row_bytes_);
  const std::byte* values = frame.data() + count * sizeof(uint32_t);
  for (size_t i = 0; i < count; ++i) {
    const auto position = LoadAt<uint32_t>(frame.data(), i);
    std::copy_n(values + i * value_bytes, value_bytes, row_.get() + position * value_bytes);
    if (!view_.empty()) view_[position] = floats()[position];
  }
  InvalidateViews();
  return absl::OkStatus();
}

absl::Status DenseStore::WriteState(const proto::StateHeader& header, const Bytes& frame) {
  const OptimizerClock clock(header, count_);
  if (frame.size() != layout_.WorkingBytes(clock.state_values())) {
    return Invalid(clock.state_values(), " values of state cannot be ", frame.size(), " bytes");
  }
  const size_t value_bytes = layout_.WorkingBytes(count_);
  KVTRAIN_TRY(
      budget_.Reserve(reserved_, value_bytes + frame.size() + view_.size() * sizeof(float)));
  OwnRow(value_bytes + frame.size(), value_bytes);
  std::copy_n(frame.data(), frame.size(), row_.get() + value_bytes);
  clock_ = clock;
  return absl::OkStatus();
}

absl::Status DenseStore::WriteResidual(const Bytes& frame) {
  if (!frame.empty()) KVTRAIN_TRY(CheckValues(Encoding::kFloat32, frame));
  KVTRAIN_TRY(budget_.Reserve(reserved_, row_bytes_ + frame.size()));
  residual_.resize(frame.size() / sizeof(float));
  std::copy_n(frame.data(), frame.size(), reinterpret_cast<std::byte*>(residual_.data()));
  return absl::OkStatus();
}

void DenseStore::InvalidateViews() {
  snapshot_.reset();
  broadcast_ = Broadcast::kNothing;
  ++version_;
}

}  // namespace kvtrain
