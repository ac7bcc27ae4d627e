#pragma once

#include <cstdint>
#include <span>

#include "kvstore/wire/key_layout.h"
#include "server/storage/store.h"

namespace kvtrain {

// A chunk of a dense key, or a partition's rows of another key as its chunk 0.
struct StoredShard {
  const KeyLayout& layout;
  uint64_t chunk;
  Store& store;
  // It holds pushes that are not yet applied.
  bool open_round;
};

// All that a partition stores, by name and then by chunk. Keys that await their first values are
// left out.
struct PartitionContents {
  uint32_t partition;
  size_t partitions;
  std::span<const StoredShard> shards;
};

}  // namespace kvtrain
