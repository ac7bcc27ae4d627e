#include "worker/data/tabular/corpus.h"

#include <utility>

namespace kvtrain {
namespace {

// Joins neighbours within each file, up to `max_records`.
void Coarsen(std::vector<Corpus::Block>& blocks, uint64_t max_records) {
  std::vector<Corpus::Block> joined;
  for (Corpus::Block& block : blocks) {
    if (!joined.empty() && joined.back().file == block.file && joined.back().count < max_records) {
      joined.back().count += block.count;
    } else {
      joined.push_back(std::move(block));
    }
  }
  blocks = std::move(joined);
}

}  // namespace

absl::StatusOr<Corpus> Corpus::Read(
    std::vector<Layout> files, const Limits& limits,
    absl::FunctionRef<absl::Status(size_t, const RowReader&)> visit) {
  Corpus corpus{std::move(files)};
  std::vector<Block>& blocks = corpus.blocks;
  uint64_t block_records = limits.min_block_records;
  for (size_t file = 0; file < corpus.files.size(); ++file) {
    const Layout& layout = corpus.files[file];
    KVTRAIN_ASSIGN(RowReader rows, RowReader::Open(layout, layout.start, /*keeps_marks=*/true));
    blocks.push_back({file, rows.Mark(), corpus.records(), 0});
    for (;;) {
      KVTRAIN_ASSIGN(const bool found, rows.Next());
      if (!found) break;
      KVTRAIN_TRY(rows.Here(visit(file, rows)));
      if (++blocks.back().count < block_records) continue;
      blocks.push_back({file, rows.Mark(), corpus.records(), 0});
      if (blocks.size() > limits.max_blocks + file) Coarsen(blocks, block_records *= 2);
    }
    if (blocks.back().count == 0) blocks.pop_back();
  }
  return corpus;
}

}  // namespace kvtrain
