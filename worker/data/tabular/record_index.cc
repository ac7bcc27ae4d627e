#include "worker/data/tabular/record_index.h"

#include <algorithm>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

using SeekPoint = RecordIndex::Piece::SeekPoint;

// Keeps the points at multiples of `stride`, and returns their number.
size_t ThinPoints(std::vector<RecordIndex::Piece>& pieces, uint64_t stride) {
  size_t kept = 0;
  for (RecordIndex::Piece& piece : pieces) {
    std::erase_if(piece.points,
                  [&](const SeekPoint& point) { return point.records % stride != 0; });
    kept += piece.points.size();
  }
  return kept;
}

// The size of a whole block, which doubles whenever the files so far would have too many.
uint64_t BlockRecords(const std::vector<uint64_t>& records, const RecordIndex::Limits& limits) {
  uint64_t size = limits.min_block_records;
  size_t earlier = 0;
  for (size_t file = 0; file < records.size(); ++file) {
    while (records[file] >= size && earlier + records[file] / size >= limits.max_blocks + file) {
      size *= 2;
      earlier = 0;
      for (size_t i = 0; i < file; ++i) earlier += DivideRoundingUp(records[i], size);
    }
    earlier += DivideRoundingUp(records[file], size);
  }
  return size;
}

LineReader::Bookmark StartOf(const Layout& layout, const RecordIndex::Piece& piece) {
  if (piece.begin == 0) return layout.start;
  if (layout.format == Layout::Format::kColumnar) return {.lines_before = piece.begin};
  return {.position = {piece.begin}};
}

}  // namespace

absl::Status RecordIndex::Scan(const std::vector<Layout>& files, const Columns& columns,
                               const Limits& limits, Visit visit, std::vector<Piece>& pieces) {
  uint64_t stride = limits.min_block_records;
  size_t points = 0;
  for (size_t index = 0; index < pieces.size(); ++index, ++points) {
    Piece& piece = pieces[index];
    const Layout& layout = files[piece.file];
    RowReader::Options options{.keeps_marks = true, .end = piece.end};
    if (!columns.empty()) options.columns = columns[piece.file];
    KVTRAIN_ASSIGN(const auto rows, RowReader::Open(layout, StartOf(layout, piece), options));
    piece.points.push_back({rows->Mark(), 0});
    for (;;) {
      KVTRAIN_ASSIGN(const bool found, rows->Next());
      if (!found) break;
      if (const absl::Status visited = visit(piece.file, *rows); !visited.ok()) {
        KVTRAIN_TRY(rows->Reject(visited));
      } else if (++piece.records % stride == 0) {
        piece.points.push_back({rows->Mark(), piece.records});
        if (++points >= limits.max_blocks + index) points = ThinPoints(pieces, stride *= 2) - 1;
      }
    }
    piece.last_line = rows->place().line - 1;
  }
  return absl::OkStatus();
}

RecordIndex RecordIndex::Of(std::vector<Layout> files, const Limits& limits,
                            const std::vector<Piece>& pieces) {
  std::vector<uint64_t> records(files.size());
  for (const Piece& piece : pieces) records[piece.file] += piece.records;
  const uint64_t size = BlockRecords(records, limits);

  RecordIndex index{std::move(files)};
  std::vector<uint64_t> passed(records.size());
  for (const Piece& piece : pieces) {
    const uint64_t before = std::exchange(passed[piece.file], passed[piece.file] + piece.records);
    auto point = piece.points.begin();
    for (uint64_t first = DivideRoundingUp(before, size) * size; first < before + piece.records;
         first += size) {
      while (point + 1 != piece.points.end() && before + point[1].records <= first) ++point;
      index.blocks.push_back({piece.file, point->place, first - before - point->records,
                              index.records(), std::min(size, records[piece.file] - first)});
    }
  }
  return index;
}

}  // namespace kvtrain
