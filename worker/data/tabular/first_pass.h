// The pass over all records that comes before training, which a job's workers divide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "worker/data/tabular/record_index.h"

namespace kvtrain {

// This worker's place among those that make the same passes at the same time, over the same files.
struct ReadingGroup {
  size_t rank = 0;
  size_t workers = 1;
  // Gives every worker's value, by rank. That of a lost worker is null.
  std::function<absl::StatusOr<std::vector<nlohmann::json>>(const nlohmann::json&)> all_gather;
  // Less data is not worth dividing.
  uint64_t min_bytes = 4 << 20;
};

// Learns from the records. What it knows in the end must not depend on how they were divided.
class RecordObserver {
 public:
  virtual ~RecordObserver() = default;

  virtual absl::Status Observe(size_t file, const RowReader& row) = 0;
  // Returns what it has learnt, and forgets it.
  virtual nlohmann::json TakeState() = 0;
  // Takes in the state of the records that come next. That observer's lines in `first_file` count
  // from after `lines_before`.
  virtual absl::Status Merge(const nlohmann::json& state, size_t first_file,
                             size_t lines_before) = 0;
};

// With a `group`, an InvalidArgument error says only that the division has failed, as it does for a
// bad record or a lost worker. All workers get one, and a pass without the group has the true
// result.
absl::StatusOr<RecordIndex> RunFirstPass(std::vector<Layout> files,
                                         const RecordIndex::Columns& columns,
                                         const RecordIndex::Limits& limits,
                                         const std::optional<ReadingGroup>& group,
                                         RecordObserver& observer);

}  // namespace kvtrain
