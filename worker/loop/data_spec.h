#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "worker/loop/plan.h"

namespace kvtrain::loop {

// What the loop knows of the training data.
struct DataSpec {
  // In an epoch, or 0 if that is unknown.
  uint64_t examples = 0;
  uint64_t batch_size = 1;
  // The batches in each shard when an epoch is divided into so many. They may be kUnknownSize.
  std::function<std::vector<uint64_t>(size_t shards)> shard_sizes;
  // Whether the batches are the same for any number of shards, and go to the shards in turn.
  bool round_robin = true;
  ShardAccess access = ShardAccess::kRandom;
};

// How many of the first `batches` each shard gets, if they go to the shards in turn.
inline std::vector<uint64_t> RoundRobinSizes(uint64_t batches, size_t shards) {
  std::vector<uint64_t> sizes(shards);
  for (size_t shard = 0; shard < shards; ++shard)
    sizes[shard] = (batches + shards - 1 - shard) / shards;
  return sizes;
}

}  // namespace kvtrain::loop
