#include "worker/data/tabular/record_index.h"

#include <utility>

namespace kvtrain {
namespace {

// Merges neighbouring blocks within each file, up to `max_records`.
void MergeBlocks(std::vector<RecordIndex::Block>& blocks, uint64_t max_records) {
  std::vector<RecordIndex::Block> joined;
  for (RecordIndex::Block& block : blocks) {
    if (!joined.empty() && joined.back().file == block.file && joined.back().count < max_records) {
      joined.back().count += block.count;
    } else {
      joined.push_back(std::move(block));
    }
  }
  blocks = std::move(joined);
}

}  // namespace

absl::StatusOr<RecordIndex> RecordIndex::Read(
    std::vector<Layout> files, const Limits& limits,
    absl::FunctionRef<absl::Status(size_t, const RowReader&)> visit) {
  RecordIndex record_index{std::move(files)};
  std::vector<Block>& blocks = record_index.blocks;
  uint64_t block_records = limits.min_block_records;
  for (size_t file = 0; file < record_index.files.size(); ++file) {
    const Layout& layout = record_index.files[file];
    KVTRAIN_ASSIGN(RowReader rows, RowReader::Open(layout, layout.start, /*keeps_marks=*/true));
    blocks.push_back({file, rows.Mark(), record_index.records(), 0});
    for (;;) {
      KVTRAIN_ASSIGN(const bool found, rows.Next());
      if (!found) break;
      if (const absl::Status visited = visit(file, rows); !visited.ok()) {
        KVTRAIN_TRY(rows.Reject(visited));
        continue;
      }
      if (++blocks.back().count < block_records) continue;
      blocks.push_back({file, rows.Mark(), record_index.records(), 0});
      if (blocks.size() > limits.max_blocks + file) MergeBlocks(blocks, block_records *= 2);
    }
    if (blocks.back().count == 0) blocks.pop_back();
  }
  return record_index;
}

}  // namespace kvtrain
