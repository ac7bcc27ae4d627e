// How a partition's file stores a shard: one chunk of a dense key, or the partition's rows of a
// table or row-sparse key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/shard_image.h"
#include "kvstore/format/tensor_index.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// Escapes a key's name, which may be any bytes, for JSON, which takes only text.
std::string EscapedName(const std::string& key);

// Adds the shard's tensors, whose producers read from `image`. `has_touched` says whether its rows
// come with the steps of their last changes.
absl::Status AddShard(const KeyLayout& layout, uint64_t chunk, const ShardImage& image,
                      bool has_touched, SafetensorsWriter& file);

// Where a file has a shard's rows, or its candidates. Each extent has an equal share for each row.
struct SavedRows {
  uint64_t count = 0;
  Extent ids;
  Extent rows;
  // Empty unless the optimizer's state has another type than the values. Else it is in `rows`.
  Extent state;
  // Empty for a table that drops no rows.
  Extent touched;
  // In a delta: ids whose earlier rows no longer count.
  Extent dropped_ids;
};

// Where a file has a shard. Tensors that the shard does not have are empty.
struct SavedShard {
  // Checks that the tensors fit the layout and each other, and gives InvalidArgument if not.
  static absl::StatusOr<SavedShard> Read(const blob::Reader& file, const TensorIndex& index,
                                         const KeyLayout& layout, uint64_t chunk);

  ShardCounters counters;

  Extent values;
  Extent state;
  Extent view;
  Extent residual;
  Extent broadcast;

  SavedRows rows;
  SavedRows candidates;
  bool is_delta = false;
};

}  // namespace kvtrain
