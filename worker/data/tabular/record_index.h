#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// An index of the records of some tables, by which a reader can start in the middle of a file.
struct RecordIndex {
  // Records that follow each other in one file.
  struct Block {
    size_t file;
    // Its first record comes `skip` records after `start`.
    LineReader::Bookmark start;
    uint64_t skip;
    // The number of its first record, counted through all files.
    uint64_t first;
    uint64_t count;
  };

  struct Limits {
    uint64_t min_block_records = 4096;
    // Not counting one for each file. Beyond it blocks are merged, so that memory is bounded.
    size_t max_blocks = 256;
  };

  // A file or a part of one, and what reading it has found.
  struct Piece {
    struct SeekPoint {
      LineReader::Bookmark place;
      // How many of the piece's records come before it.
      uint64_t records;
    };

    size_t file = 0;
    // Bytes of a text file, or rows of a columnar one. Text that begins later than 0 counts its
    // lines from there.
    uint64_t begin = 0;
    uint64_t end = UINT64_MAX;

    uint64_t records = 0;
    size_t last_line = 0;
    std::vector<SeekPoint> points;
  };

  using Visit = absl::FunctionRef<absl::Status(size_t file, const RowReader& row)>;
  // The indices of the columns that a visitor needs of each file. None stands for all.
  using Columns = std::vector<std::vector<size_t>>;

  // Reads the pieces, and visits every record. An error from that gets the row's location.
  static absl::Status Scan(const std::vector<Layout>& files, const Columns& columns,
                           const Limits& limits, Visit visit, std::vector<Piece>& pieces);
  // The pieces must make up the files, in order, and count their lines from each file's start.
  static RecordIndex Of(std::vector<Layout> files, const Limits& limits,
                        const std::vector<Piece>& pieces);

  uint64_t records() const {
    return blocks.empty() ? 0 : blocks.back().first + blocks.back().count;
  }

  std::vector<Layout> files;
  // Which records make a block depends on their numbers alone: not on the files' format, nor on the
  // pieces in which they were read.
  std::vector<Block> blocks;
};

}  // namespace kvtrain
