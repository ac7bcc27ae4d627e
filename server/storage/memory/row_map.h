#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "kvstore/format/shard_image.h"
#include "server/storage/memory/row_slab.h"

namespace kvtrain {

// The limits beyond which a table drops its oldest rows.
struct RowLimits {
  bool any() const { return max_rows != UINT64_MAX || max_idle_steps != UINT64_MAX; }
  // Whether the oldest of `rows` must go after `step`, if it was last touched in `touched`.
  bool Drops(uint64_t rows, uint64_t step, uint64_t touched) const {
    return rows > max_rows || (touched <= step && step - touched >= max_idle_steps);
  }

  uint64_t max_rows = UINT64_MAX;
  uint64_t max_idle_steps = UINT64_MAX;
};

// What an image of a store is for.
enum class Cutting : uint8_t {
  // A whole image, which has no effect on later deltas.
  kReplica,
  // A whole image, from which the next delta starts.
  kWholeCheckpoint,
  // A delta from the last image for a checkpoint. A store gives a whole one instead if there has
  // been none, if it has been restored since, or if a delta would save little.
  kDeltaCheckpoint,
};

// One partition's rows of one size, in memory or partly on a disk. Which it is changes no result.
// A use begins with Fetch and ends with Trim, and slots hold in between.
class RowMap {
 public:
  using Ids = std::span<const uint64_t>;

  RowMap() = default;
  RowMap(const RowMap&) = delete;
  RowMap& operator=(const RowMap&) = delete;
  virtual ~RowMap() = default;

  virtual size_t size() const = 0;
  // What it takes of the MemoryBudget with `more` rows, if all rows have `row_bytes`.
  virtual uint64_t BytesWith(size_t more, size_t row_bytes) const = 0;
  // Has the rows that have been fetched. Only Change makes one writable.
  virtual RowSlab& slab() = 0;

  // `ids` are 64-bit numbers, at any alignment. StartFetch begins on other threads the reads that
  // Fetch would wait for, and one of those calls `on_done`, unless that is empty.
  virtual void Fetch(std::span<const std::byte> /*ids*/) {}
  virtual void StartFetch(std::span<const std::byte> /*ids*/,
                          const std::function<void()>& /*on_done*/) {}
  virtual bool IsFetching() const { return false; }

  // Touches the rows of distinct ids. Where a slot is kAbsent, it adds a row of zeros.
  virtual void Change(Ids ids, std::span<uint32_t> slots, uint64_t step) = 0;
  // Drops those of the ids that have rows.
  virtual void Remove(Ids ids) = 0;
  // Also rids the disk of what rows with ids from `first` to `last` held before they were removed.
  virtual void Purge(int64_t /*first*/, int64_t /*last*/) {}
  // Drops the rows that are beyond the limits after `step`.
  virtual void Trim(uint64_t step) = 0;

  // Keeps the first `kept_bytes` of each row, which is always the same number, and pads it with
  // zeros to `row_bytes`.
  virtual void Reshape(size_t kept_bytes, size_t row_bytes) = 0;
  virtual void Clear(size_t row_bytes) = 0;
  // Adds a saved row after Clear, with no Fetch. It may return false if the id has one already.
  virtual bool Insert(uint64_t id, uint64_t touched, const std::byte* row) = 0;

  using Visit = absl::FunctionRef<void(uint64_t id, const std::byte* row)>;
  // In no particular order.
  virtual void ForEach(Visit visit) = 0;
  // Visits at most `limit` rows, from the lowest id above `after` on, and none only at the end.
  virtual void Scan(std::optional<int64_t> after, size_t limit, Visit visit) = 0;

  // About how many rows a delta would have. Nothing if it cannot give one.
  virtual std::optional<uint64_t> CountChanges() const = 0;
  virtual std::unique_ptr<RowSource> Cut(Cutting purpose) = 0;
};

}  // namespace kvtrain
