#include "worker/data/tabular/first_pass.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "worker/data/columnar/columnar_file.h"
#include "worker/data/packed_json.h"

namespace kvtrain {
namespace {

using Piece = RecordIndex::Piece;

// Each reader's state is a few megabytes, and every worker gets them all.
constexpr size_t kMaxReaders = 64;

// The start of the first line that begins after byte `offset`.
absl::StatusOr<uint64_t> NextLineStart(const std::string& path, uint64_t offset) {
  KVTRAIN_ASSIGN(InputFile file, InputFile::Open(path, {offset}, {}));
  for (std::array<char, 4096> bytes{};;) {
    KVTRAIN_ASSIGN(const size_t count, file.Read(bytes.data(), bytes.size()));
    const size_t length = std::find(bytes.data(), bytes.data() + count, '\n') - bytes.data();
    offset += length;
    if (length < count || count == 0) return offset + std::min<size_t>(count, 1);
  }
}

// Where two workers' pieces of a file meet, if the first is to have about `share` of its `bytes`.
// A file that can be read only from its start goes whole to the one with the larger share.
absl::StatusOr<uint64_t> CutAt(const Layout& layout, uint64_t share, uint64_t bytes) {
  if (share == 0 || share == bytes) return share == 0 ? 0 : UINT64_MAX;
  if (layout.format == Layout::Format::kColumnar) {
    KVTRAIN_ASSIGN(const auto file, ColumnarFile::Open(layout.path));
    KVTRAIN_ASSIGN(const uint64_t rows, file->CountRows());
    return static_cast<double>(share) / static_cast<double>(bytes) * static_cast<double>(rows);
  }
  KVTRAIN_ASSIGN(const InputFile file, InputFile::Open(layout.path));
  if (file.Tell().packing != Packing::kPlain || !layout.encoding.empty())
    return 2 * share > bytes ? UINT64_MAX : 0;
  return NextLineStart(layout.path,
                       std::max(share, layout.start.position.offset + layout.start.bytes_after));
}

// Each reader gets an equal range of the bytes of all files.
absl::StatusOr<std::vector<Piece>> OwnPieces(const std::vector<Layout>& files,
                                             const std::vector<uint64_t>& sizes,
                                             const ReadingGroup& group) {
  const uint64_t total = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
  const size_t readers = std::min(group.workers, kMaxReaders);
  std::vector<Piece> pieces;
  for (uint64_t file = 0, before = 0; file < files.size(); before += sizes[file++]) {
    const auto cut = [&](size_t rank) {
      const uint64_t place = total * std::min(rank, readers) / readers;
      return CutAt(files[file], std::clamp(place, before, before + sizes[file]) - before,
                   sizes[file]);
    };
    KVTRAIN_ASSIGN(const uint64_t begin, cut(group.rank));
    KVTRAIN_ASSIGN(const uint64_t end, cut(group.rank + 1));
    if (begin < end) pieces.push_back({file, begin, end});
  }
  return pieces;
}

nlohmann::json PieceToJson(const Piece& piece) {
  auto points = nlohmann::json::array();
  for (const auto& [place, records] : piece.points) {
    const InputFile::Position& position = place.position;
    nlohmann::json& point = points.emplace_back(
        nlohmann::json{records, position.offset, position.skip, position.packing, place.bytes_after,
                       place.after_return, place.lines_before, Packed(place.undecoded), nullptr});
    if (const auto& state = position.deflate)
      point.back() = {state->byte, state->bits, Packed(state->window)};
  }
  return {piece.file, piece.begin, piece.records, piece.last_line, std::move(points)};
}

Piece PieceFromJson(const nlohmann::json& json) {
  Piece piece{
      .file = json.at(0), .begin = json.at(1), .records = json.at(2), .last_line = json.at(3)};
  for (const nlohmann::json& point : json.at(4)) {
    InputFile::Position position{point.at(1), point.at(2), point.at(3)};
    if (const nlohmann::json& state = point.at(8); !state.is_null()) {
      position.deflate = std::make_shared<const DeflateState>(
          DeflateState{state.at(0), state.at(1), UnpackedText(state.at(2))});
    }
    piece.points.push_back(
        {{std::move(position), point.at(4), point.at(5), point.at(6), UnpackedText(point.at(7))},
         point.at(0)});
  }
  return piece;
}

// Appends one worker's pieces, and returns the number of lines before the first in its file.
size_t AppendPieces(const nlohmann::json& json, const std::vector<Layout>& files,
                    std::vector<Piece>& pieces) {
  size_t lines_before = 0;
  for (const nlohmann::json& each : json) {
    Piece piece = PieceFromJson(each);
    if (piece.begin > 0 && files[piece.file].format != Layout::Format::kColumnar) {
      lines_before = pieces.back().last_line;
      piece.last_line += lines_before;
      for (Piece::SeekPoint& point : piece.points) point.place.lines_before += lines_before;
    }
    pieces.push_back(std::move(piece));
  }
  return lines_before;
}

// A piece of text that starts within quotes is misread, but then the one before it has failed.
absl::StatusOr<std::vector<Piece>> ReadDivided(
    const std::vector<Layout>& files, const std::vector<uint64_t>& sizes, const ReadingGroup& group,
    absl::FunctionRef<absl::Status(std::vector<Piece>&)> scan, RecordObserver& observer) {
  absl::StatusOr<std::vector<Piece>> own = OwnPieces(files, sizes, group);
  nlohmann::json entry;
  if (own.ok() && scan(*own).ok()) {
    entry = {{"pieces", nlohmann::json::array()}, {"state", observer.TakeState()}};
    for (const Piece& piece : *own) entry["pieces"].push_back(PieceToJson(piece));
  }
  KVTRAIN_ASSIGN(const std::vector<nlohmann::json> entries, group.all_gather(entry));
  std::vector<Piece> pieces;
  for (const nlohmann::json& each : entries) {
    if (each.is_null()) return Invalid("a worker has not read its part");
  }
  for (const nlohmann::json& each : entries) {
    const size_t first = pieces.size();
    const size_t lines_before = AppendPieces(each.at("pieces"), files, pieces);
    if (first < pieces.size())
      KVTRAIN_TRY(observer.Merge(each.at("state"), pieces[first].file, lines_before));
  }
  return pieces;
}

}  // namespace

absl::StatusOr<RecordIndex> RunFirstPass(std::vector<Layout> files,
                                         const RecordIndex::Columns& columns,
                                         const RecordIndex::Limits& limits,
                                         const std::optional<ReadingGroup>& group,
                                         RecordObserver& observer) {
  const auto scan = [&](std::vector<Piece>& pieces) {
    const auto observe = [&](size_t file, const RowReader& row) {
      return observer.Observe(file, row);
    };
    return RecordIndex::Scan(files, columns, limits, observe, pieces);
  };
  std::vector<uint64_t> sizes;
  for (size_t file = 0; group && file < files.size(); ++file) {
    KVTRAIN_ASSIGN(const blob::Entry entry, blob::Stat(files[file].path));
    sizes.push_back(entry.bytes);
  }
  std::vector<Piece> pieces;
  if (group) {
    KVTRAIN_ASSIGN(pieces, ReadDivided(files, sizes, *group, scan, observer));
  } else {
    for (size_t file = 0; file < files.size(); ++file) pieces.push_back({file});
    KVTRAIN_TRY(scan(pieces));
  }
  return RecordIndex::Of(std::move(files), limits, pieces);
}

}  // namespace kvtrain
