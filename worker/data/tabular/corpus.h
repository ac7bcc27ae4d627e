#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// Tables that have been read through once, and can so be entered in the middle.
struct Corpus {
  // Records that follow each other in one file.
  struct Block {
    size_t file;
    LineReader::Bookmark start;
    // Counted through all files.
    uint64_t first;
    uint64_t count;
  };

  struct Limits {
    uint64_t min_block_records = 4096;
    // Beyond one for each file. Blocks grow instead, so that memory does not.
    size_t max_blocks = 256;
  };

  // Calls visit(file, row) for every record. An error from it gets the row's place.
  static absl::StatusOr<Corpus> Read(
      std::vector<Layout> files, const Limits& limits,
      absl::FunctionRef<absl::Status(size_t, const RowReader&)> visit);

  uint64_t records() const {
    return blocks.empty() ? 0 : blocks.back().first + blocks.back().count;
  }

  std::vector<Layout> files;
  // They depend on the records alone, and not on how these are spelled or compressed.
  std::vector<Block> blocks;
};

}  // namespace kvtrain
