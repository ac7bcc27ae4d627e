// A shard's state at one moment, as it passes between stores, checkpoint files and replicas. A
// shard is one chunk of a dense key, or one partition's rows of a table or row-sparse key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/codec.h"
#include "kvstore/base/bytes.h"

namespace kvtrain {

// What a chunk holds of the compressed reply to its last round. Checkpoints hold these numbers.
enum class Broadcast : uint8_t { kNothing, kAutoDifference, kAutoSum, kTopKDifference, kTopKSum };

constexpr bool IsBroadcast(uint64_t number) {
  return number <= static_cast<uint64_t>(Broadcast::kTopKSum);
}
constexpr bool IsSum(Broadcast kind) {
  return kind == Broadcast::kAutoSum || kind == Broadcast::kTopKSum;
}
constexpr Encoding EncodingOf(Broadcast kind) {
  return kind < Broadcast::kTopKDifference ? Encoding::kTwoBitAuto : Encoding::kTopK;
}
inline size_t BroadcastBytes(Broadcast kind, size_t count) {
  return kind == Broadcast::kNothing ? 0 : EncodedBytes(EncodingOf(kind), count);
}

struct ShardCounters {
  uint64_t optimizer_kind = 0;
  // How many values of optimizer state follow the chunk, or each row.
  uint64_t state_values = 0;
  uint64_t optimizer_steps = 0;
  // A chunk's version, or the steps that rows have taken.
  uint64_t changes = 0;
  // For a chunk: the version of its first values, and the Broadcast that `broadcast` is.
  uint64_t first_version = 0;
  uint64_t broadcast_kind = 0;
};

// About how many bytes of rows a cursor gives at a time.
constexpr size_t kRowBatchBytes = 256 << 10;

// Rows of equal size. A row is its values in their stored type and then its optimizer state, with
// no padding. A candidate's row is its 32-bit count towards min_count.
struct RowBatch {
  size_t size() const { return ids.size(); }
  const std::byte* row(size_t i) const { return rows.data() + i * row_bytes; }
  void clear() {
    ids.clear();
    touched.clear();
    rows.clear();
  }

  size_t row_bytes = 0;
  std::vector<int64_t> ids;
  // The step of each row's last change. Empty for a table that drops no rows.
  std::vector<uint64_t> touched;
  std::vector<std::byte> rows;
};

// Gives rows in rising order of their ids.
class RowCursor {
 public:
  virtual ~RowCursor() = default;
  // Replaces the batch with the next rows, or with none at the end.
  virtual absl::Status Next(RowBatch& batch) = 0;
};

// Rows that do not change, and that can be read any number of times. Any thread may use it and its
// cursors, but only one at a time. It must outlive its cursors.
class RowSource {
 public:
  // With kIds, a cursor may leave a batch's `rows` empty.
  enum class Columns : uint8_t { kIds, kAll };

  virtual ~RowSource() = default;

  // This may have to read all the ids.
  virtual absl::StatusOr<uint64_t> Count() = 0;
  virtual std::unique_ptr<RowCursor> Open(Columns columns) = 0;
  // For a delta: ids that have been dropped since the image before it, rising. None of them has a
  // row here, and some may have had none there. It is empty for a whole image.
  virtual absl::StatusOr<std::vector<int64_t>> Dropped() = 0;
};

struct ShardImage {
  ShardCounters counters;

  // A chunk's tensors. Those that it does not have are empty.
  Bytes values;
  Bytes state;
  Bytes view;
  Bytes residual;
  Bytes broadcast;

  // Null for a chunk.
  std::unique_ptr<RowSource> rows;
  std::unique_ptr<RowSource> candidates;
  // The sources have only what has changed since the shard's previous image.
  bool is_delta = false;
};

}  // namespace kvtrain
