// Merges the rows that several files hold of one key, as they are read.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <vector>

#include "kvstore/blob/blob.h"
#include "kvstore/format/saved_shard.h"
#include "kvstore/format/shard_image.h"

namespace kvtrain {

// One file's rows of a shard.
struct RowRun {
  std::filesystem::path path;
  std::shared_ptr<const blob::Reader> file;
  SavedRows saved;
  // Of two runs that have or drop an id, that of the lower age counts.
  size_t age = 0;
  // If not, a cursor holds all of the run's ids, and reads the file row by row.
  bool is_sorted = true;
};

// A whole source, whose rows are cut or padded with zeros to `row_bytes`. Ids that are out of
// order, or saved twice at one age, are DataLoss.
std::unique_ptr<RowSource> MergeRuns(std::vector<RowRun> runs, size_t row_bytes);

}  // namespace kvtrain
