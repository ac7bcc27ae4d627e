#include "worker/predict/partition_file.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/format/hasher.h"
#include "worker/predict/stable_path.h"

namespace kvtrain {

absl::Status PartitionFile::Open() {
  constexpr size_t kPieceBytes = 4 << 20;
  const auto file = blob::MappedFile::Open(StablePath(path_, /*may_be_overwritten=*/false).get());
  KVTRAIN_TRY(Blame(file.status()));
  Hasher hasher;
  for (std::span<const std::byte> rest = (*file)->bytes(); !rest.empty();) {
    const std::span<const std::byte> piece = rest.first(std::min(rest.size(), kPieceBytes));
    hasher.Append(piece);
    (*file)->DropPages(piece);
    rest = rest.subspan(piece.size());
  }
  if (HexDigits(hasher.TakeDigest()) != checksum_)
    return checkpoint::Damaged(path_, "it does not match its checksum");
  mapping_ = *file;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const SortedRows>> PartitionFile::RowsOf(const KeyLayout& table,
                                                                        bool is_sorted) {
  std::shared_ptr<const SortedRows>& rows =
      tables_[{table.name(), table.row_width(), table.has_bf16_rows()}];
  if (rows) return rows;
  KVTRAIN_ASSIGN(const SavedShard shard, ShardOf(table, 0));
  std::shared_ptr<const SortedRows> older;
  if (shard.is_delta) {
    if (!base_)
      return Blame(Invalid("it has only the changes of ", Quoted(table.name()), ", and no base"));
    KVTRAIN_ASSIGN(older, base_->RowsOf(table, is_sorted));
  }
  const SavedRows& saved = shard.rows;
  SortedRows::Columns columns{
      .type = table.has_bf16_rows() ? ExportType::kBFloat16 : ExportType::kFloat32,
      .rows = mapping_->bytes().data() + saved.rows.offset,
      .stride = saved.rows.bytes / std::max<uint64_t>(saved.count, 1)};
  KVTRAIN_ASSIGN(columns.ids, IdsAt(saved.ids));
  KVTRAIN_ASSIGN(columns.dropped, IdsAt(saved.dropped_ids));
  rows = std::make_shared<const SortedRows>(mapping_, columns, std::move(older), is_sorted);
  return rows;
}

absl::StatusOr<std::span<const std::byte>> PartitionFile::ValuesOf(const KeyLayout& dense,
                                                                   uint64_t chunk) {
  KVTRAIN_ASSIGN(const SavedShard shard, ShardOf(dense, chunk));
  return mapping_->bytes().subspan(shard.values.offset, shard.values.bytes);
}

absl::StatusOr<SavedShard> PartitionFile::ShardOf(const KeyLayout& layout, uint64_t chunk) {
  if (!header_) {
    absl::StatusOr<TensorIndex> header = TensorIndex::Read(*mapping_);
    KVTRAIN_TRY(Blame(header.status()));
    header_ = *std::move(header);
  }
  absl::StatusOr<SavedShard> shard = SavedShard::Read(*mapping_, *header_, layout, chunk);
  KVTRAIN_TRY(Blame(shard.status()));
  return shard;
}

absl::StatusOr<std::span<const int64_t>> PartitionFile::IdsAt(const Extent& extent) const {
  if (extent.offset % sizeof(int64_t) != 0) return Blame(Invalid("its ids are not aligned"));
  return std::span(reinterpret_cast<const int64_t*>(mapping_->bytes().data() + extent.offset),
                   extent.bytes / sizeof(int64_t));
}

absl::Status PartitionFile::Blame(const absl::Status& status) const {
  if (!absl::IsInvalidArgument(status)) return Within(path_, status);
  return checkpoint::Damaged(path_, std::string(status.message()));
}

}  // namespace kvtrain
