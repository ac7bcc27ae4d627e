#pragma once

#include "absl/status/statusor.h"
#include "worker/data/load/data.h"
#include "worker/loop/train_loop.h"
#include "worker/train/train_options.h"

namespace kvtrain {

inline DataShard ShardOf(const loop::Division& division, size_t shard) {
  return {shard, division.shards, division.batch_size, division.first_example};
}

// Describes a run of `kvtrain train` to the training loop. `data` must outlive the result.
absl::StatusOr<loop::LoopConfig> MakeLoopConfig(const TrainOptions& options, const Data& data,
                                                const KVStore& store);

}  // namespace kvtrain
