#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// An index of the records of some tables, by which a reader can start in the middle of a file.
struct RecordIndex {
  // Records that follow each other in one file.
  struct Block {
    size_t file;
    LineReader::Bookmark start;
    // The number of its first record, counted through all files.
    uint64_t first;
    uint64_t count;
  };

  struct Limits {
    uint64_t min_block_records = 4096;
    // Not counting one for each file. Beyond it blocks are merged, so that memory is bounded.
    size_t max_blocks = 256;
  };

  // Reads the files once, and calls visit(file, row) for every record. An error from it gets the
  // row's location.
  static absl::StatusOr<RecordIndex> Read(
      std::vector<Layout> files, const Limits& limits,
      absl::FunctionRef<absl::Status(size_t, const RowReader&)> visit);

  uint64_t records() const {
    return blocks.empty() ? 0 : blocks.back().first + blocks.back().count;
  }

  std::vector<Layout> files;
  // The blocks depend on the records alone, and not on how these are spelled or compressed.
  std::vector<Block> blocks;
};

}  // namespace kvtrain
