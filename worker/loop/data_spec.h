#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "worker/metrics/position.h"

namespace kvtrain::loop {

// Stands for the number of batches in a shard of a stream, until a worker has reached its end.
constexpr uint64_t kUnknownSize = uint64_t{1} << 40;

// An epoch's batches are divided into shards, normally one for each worker. This says how a worker
// can take over another's shard.
enum class ShardAccess : uint8_t {
  kRandom,
  // To start in the middle of a shard, a worker must read all that comes before.
  kSequential,
  // Each worker has data of its own, which no other can read.
  kOwnerOnly,
};

// How an epoch is divided into shards.
struct Division {
  size_t shards = 1;
  uint64_t batch_size = 1;
  // The examples before it in the epoch's order are in no shard. It is 0 unless the data is dealt
  // round-robin, and its size is known.
  uint64_t first_example = 0;
};

// What the loop knows of the training data.
struct DataSpec {
  // A whole epoch, in the run's own batches.
  std::vector<uint64_t> EpochSizes(size_t shards) const {
    return shard_sizes({shards, batch_size});
  }
  Division DivisionAt(const Position& position) const {
    return {position.batches.size(), position.batch_size != 0 ? position.batch_size : batch_size,
            position.first_example};
  }

  // In an epoch, or 0 if that is unknown.
  uint64_t examples = 0;
  // The run's own.
  uint64_t batch_size = 1;
  // The batches in each shard. They may be kUnknownSize.
  std::function<std::vector<uint64_t>(const Division&)> shard_sizes;
  // Whether the batches are the same for any number of shards, and go to the shards in turn.
  bool round_robin = true;
  ShardAccess access = ShardAccess::kRandom;
  // Whether it can be read in batches of another size than the run's own.
  bool rebatches = true;
};

// How many of the first `batches` each shard gets, if they go to the shards in turn.
inline std::vector<uint64_t> RoundRobinSizes(uint64_t batches, size_t shards) {
  std::vector<uint64_t> sizes(shards);
  for (size_t shard = 0; shard < shards; ++shard)
    sizes[shard] = (batches + shards - 1 - shard) / shards;
  return sizes;
}

}  // namespace kvtrain::loop
