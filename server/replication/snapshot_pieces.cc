#include "server/replication/snapshot_pieces.h"

#include <algorithm>
#include <span>

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<Bytes> SnapshotPieces::Next(size_t piece_bytes, proto::SnapshotPiece& piece) {
  Bytes frame;
  if (next_section_ < snapshot_.sections.size()) {
    frame = NextOfSections(piece_bytes, piece);
  } else {
    KVTRAIN_ASSIGN(frame, NextRows(piece));
  }
  done_ = next_section_ == snapshot_.sections.size() && next_source_ == snapshot_.sources.size();
  piece.set_last(done_);
  return frame;
}

Bytes SnapshotPieces::NextOfSections(size_t piece_bytes, proto::SnapshotPiece& piece) {
  Sections& sections = snapshot_.sections;
  if (next_section_ == 0 && next_byte_ == 0) {
    for (const Bytes& section : sections) piece.add_section_bytes(section.size());
  }
  Buffer frame;
  std::byte* const out = frame.Prepare(piece_bytes);
  size_t size = 0;
  for (; next_section_ < sections.size(); ++next_section_, next_byte_ = 0) {
    Bytes& section = sections[next_section_];
    const size_t count = std::min(piece_bytes - size, section.size() - next_byte_);
    std::copy_n(section.data() + next_byte_, count, out + size);
    size += count;
    next_byte_ += count;
    if (next_byte_ < section.size()) break;
    section = {};
  }
  return frame.Slice(0, size);
}

absl::StatusOr<Bytes> SnapshotPieces::NextRows(proto::SnapshotPiece& piece) {
  RowBatch batch;
  for (; next_source_ < snapshot_.sources.size(); ++next_source_) {
    auto& [shard, kind, source] = snapshot_.sources[next_source_];
    if (!cursor_) cursor_ = source->Open(RowSource::Columns::kAll);
    KVTRAIN_TRY(cursor_->Next(batch));
    if (batch.size() == 0) {
      cursor_.reset();
      source.reset();
      continue;
    }
    proto::SnapshotPiece::Rows& rows = *piece.mutable_rows();
    rows.set_shard(shard);
    rows.set_candidates(kind == RowKind::kCandidates);
    rows.set_count(batch.size());
    rows.set_touched(!batch.touched.empty());

    const size_t size =
        (batch.size() + batch.touched.size()) * sizeof(uint64_t) + batch.rows.size();
    Buffer frame;
    std::byte* out = frame.Prepare(size);
    out = std::ranges::copy(std::as_bytes(std::span(batch.ids)), out).out;
    out = std::ranges::copy(std::as_bytes(std::span(batch.touched)), out).out;
    std::ranges::copy(batch.rows, out);
    return frame.Slice(0, size);
  }
  return Bytes();
}

absl::StatusOr<RowBatch> RowsOfPiece(const proto::SnapshotPiece::Rows& rows, const Bytes& frame) {
  const size_t count = rows.count();
  const size_t header_bytes = (rows.touched() ? 2 : 1) * sizeof(uint64_t);
  if (count == 0 || frame.size() % count != 0 || frame.size() / count <= header_bytes) {
    return Invalid("a frame of ", frame.size(), " bytes does not hold ", count, " rows");
  }
  RowBatch batch{.row_bytes = frame.size() / count - header_bytes};
  batch.ids.resize(count);
  batch.touched.resize(rows.touched() ? count : 0);
  const std::byte* next = frame.data();
  for (const std::span<std::byte> column : {std::as_writable_bytes(std::span(batch.ids)),
                                            std::as_writable_bytes(std::span(batch.touched))}) {
    std::copy_n(next, column.size(), column.data());
    next += column.size();
  }
  batch.rows.assign(next, frame.data() + frame.size());
  return batch;
}

}  // namespace kvtrain
