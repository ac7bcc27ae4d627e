#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "server/storage/store.h"

namespace kvtrain {

// One chunk of a dense key. The layout and the budget must outlive it.
class DenseStore final : public Store {
 public:
  DenseStore(const KeyLayout& layout, uint64_t chunk, MemoryBudget& budget, Arena* arena = nullptr);
  ~DenseStore() override { budget_.Release(reserved_); }

  absl::Status CheckValues(Encoding encoding, const Bytes& frame) const override;
  absl::Status CheckIds(const Bytes& ids) const override;
  absl::Status Load(const Bytes& frame, Scratch& scratch) override;
  absl::Status Apply(const Round& round, Scratch& scratch) override;
  double SquaredNorm(const Round& round, Scratch& scratch) const override;
  absl::Status Write(const proto::Write& write, const Bytes& frame) override;
  Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
             proto::Reply& reply) override;
  size_t rows() const override { return 0; }
  ShardImage Cut(Cutting purpose) override;
  absl::Status BeginRestore(const ShardImage& image, Restoring what) override;

 private:
  // Keeps a row for a checkpoint's image, and counts it once the store has gone on to another.
  struct SavedRow {
    std::shared_ptr<std::byte[]> row;
    std::unique_ptr<ImageMemory::Charge> charge;
  };

  absl::Status CheckImage(const ShardImage& image) const;
  void Sum(const Round& round, std::byte* out) const;
  // These two also prepare the reply that `broadcast_` names.
  void Replace(const Round& round);
  void Step(const Round& round, Scratch& scratch);
  absl::Status WriteAll(const Bytes& frame);
  absl::Status WriteSome(const Bytes& frame);
  absl::Status WriteState(const proto::StateHeader& header, const Bytes& frame);
  absl::Status WriteResidual(const Bytes& frame);
  // Makes workers pull whole values next, after a change outside a round, which no difference
  // describes.
  void InvalidateViews();
  Bytes ReadCompressed(uint64_t view_version, proto::Reply& reply);
  Bytes Snapshot(const void* source, Encoding encoding, proto::Reply& reply);
  const float* floats() const { return reinterpret_cast<const float*>(row_.get()); }
  // Makes the row `bytes` long and this store's alone to write. Its first `kept_bytes` stay, and
  // zeros follow them.
  void OwnRow(size_t bytes, size_t kept_bytes);

  const KeyLayout& layout_;
  const size_t count_;
  MemoryBudget& budget_;
  Arena* const arena_;
  uint64_t reserved_ = 0;

  // The exact values, followed by the optimizer's state. A reply may still point into this memory.
  std::shared_ptr<std::byte[]> row_;
  size_t row_bytes_ = 0;
  std::weak_ptr<SavedRow> saved_row_;
  OptimizerClock clock_;
  // Rises with each change of the values, a load included.
  uint64_t version_ = 0;
  uint64_t loaded_version_ = 0;

  // For compressed replies. With an optimizer, the view that workers hold, or empty while that is
  // exact. Without one, what the sums sent so far have left out.
  std::vector<float> view_;
  std::vector<float> residual_;
  // What `encoded_` holds.
  Broadcast broadcast_ = Broadcast::kNothing;
  Buffer encoded_;

  // Workers that pull the same values share one frame, for as long as any of them needs it.
  std::weak_ptr<std::byte[]> snapshot_;
  const void* snapshot_source_ = nullptr;
  Encoding snapshot_encoding_ = Encoding::kFloat32;
};

}  // namespace kvtrain
