#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "worker/data/batches/batches.h"
#include "worker/data/progress.h"

namespace kvtrain {

// Gives the shuffled batches of any worker's shard, from any position in it. Moving forward in a
// shard reads the batches in between, and any other move starts a shard again.
class ShardReader {
 public:
  using Wrap = std::function<std::unique_ptr<Batches>(std::unique_ptr<Batches>)>;

  // `source` must outlive it. Batches pass through `wrap`. Seek calls `on_progress` for each batch
  // that it skips.
  ShardReader(const Source& source, uint64_t seed, Wrap wrap, OnProgress on_progress = {});

  absl::Status Seek(size_t epoch, const DataShard& shard, uint64_t batch);
  // Returns an error if the shard has no more batches.
  absl::StatusOr<Batch> Next();
  // Frees its buffers, until the next Seek.
  void Close() { batches_.reset(); }

 private:
  absl::Status SkipTo(uint64_t batch);

  const Source& source_;
  const uint64_t seed_;
  const Wrap wrap_;
  const OnProgress on_progress_;
  std::unique_ptr<Batches> batches_;
  size_t epoch_ = 0;
  DataShard shard_;
  uint64_t next_ = 0;
};

}  // namespace kvtrain
