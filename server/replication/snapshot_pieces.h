// How a partition's snapshot travels to a learner, a piece at a time.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "kvstore/wire/message.h"
#include "server/partition/partition.h"

namespace kvtrain {

class SnapshotPieces {
 public:
  explicit SnapshotPieces(PartitionSnapshot snapshot) : snapshot_(std::move(snapshot)) {}

  // Whether it has given the last piece.
  bool done() const { return done_; }
  // A piece of the sections has at most `piece_bytes`, and one of rows has a cursor's batch.
  absl::StatusOr<Bytes> Next(size_t piece_bytes, proto::SnapshotPiece& piece);

 private:
  Bytes NextOfSections(size_t piece_bytes, proto::SnapshotPiece& piece);
  // Empty once there are no more.
  absl::StatusOr<Bytes> NextRows(proto::SnapshotPiece& piece);

  PartitionSnapshot snapshot_;
  size_t next_section_ = 0;
  size_t next_byte_ = 0;
  size_t next_source_ = 0;
  std::unique_ptr<RowCursor> cursor_;
  bool done_ = false;
};

absl::StatusOr<RowBatch> RowsOfPiece(const proto::SnapshotPiece::Rows& rows, const Bytes& frame);

}  // namespace kvtrain
