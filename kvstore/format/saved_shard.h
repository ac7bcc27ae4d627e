// How a partition's file stores a shard: one chunk of a dense key, or the partition's rows of a
// table or row-sparse key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/portable.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/shard_image.h"
#include "kvstore/format/tensor_file.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// Escapes a key's name, which may be any bytes, for JSON, which takes only text.
std::string EscapedName(const std::string& key);

// The prefix of the names of a shard's tensors.
std::string ShardPrefix(const KeyLayout& layout, uint64_t chunk);

// The type in which a key's values and optimizer state are kept.
inline const char* WorkingType(const KeyLayout& layout) { return layout.doubles() ? "F64" : "F32"; }

void AddCounters(const ShardCounters& counters, SafetensorsWriter& file, const std::string& prefix);

// Rows of equal size and their ids, in no particular order.
struct SavedRows {
  uint64_t id(size_t i) const { return LoadAt<uint64_t>(ids.data(), i); }
  const std::byte* row(size_t i) const { return rows.data() + i * row_bytes; }

  size_t count = 0;
  size_t row_bytes = 0;
  std::span<const std::byte> ids;
  std::span<const std::byte> rows;
  // The step of each row's last push. Empty for a table that drops no rows.
  std::span<const std::byte> touched;
};

// A shard that was read from a file. Its spans point into the file, at any alignment, and are empty
// for tensors that the shard does not have.
struct SavedShard {
  // Checks that the tensors fit the layout and each other.
  static absl::StatusOr<SavedShard> Read(const TensorFile& file, const KeyLayout& layout,
                                         uint64_t chunk);

  ShardCounters counters;

  std::span<const std::byte> values;
  std::span<const std::byte> state;
  std::span<const std::byte> view;
  std::span<const std::byte> residual;
  std::span<const std::byte> broadcast;

  SavedRows rows;
  SavedRows candidates;
};

}  // namespace kvtrain
