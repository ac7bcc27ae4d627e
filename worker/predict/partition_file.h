#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "kvstore/blob/mapped_file.h"
#include "kvstore/format/part_file.h"
#include "kvstore/format/saved_shard.h"
#include "worker/predict/sorted_rows.h"

namespace kvtrain {

// A partition's file of a checkpoint, verified once and then mapped. Damage is DataLoss, and names
// the file. For one thread at a time, though what it gives out is for any.
class PartitionFile {
 public:
  // `base` is the partition's file in the checkpoint that this one builds on, if it needs that.
  PartitionFile(const std::filesystem::path& checkpoint, const checkpoint::PartFile& listed,
                std::shared_ptr<PartitionFile> base)
      : path_(checkpoint / listed.name), checksum_(listed.checksum), base_(std::move(base)) {}

  PartitionFile* base() const { return base_.get(); }
  // Null until Open has succeeded. The calls after that need it to have, for the bases too.
  const std::shared_ptr<blob::MappedFile>& mapping() const { return mapping_; }
  absl::Status Open();

  // A checkpoint of version 1 is not `is_sorted`.
  absl::StatusOr<std::shared_ptr<const SortedRows>> RowsOf(const KeyLayout& table, bool is_sorted);
  absl::StatusOr<std::span<const std::byte>> ValuesOf(const KeyLayout& dense, uint64_t chunk);
  // Frees the parsed header, which is large beside a small delta, until it is needed again.
  void ForgetHeader() { header_.reset(); }

 private:
  absl::StatusOr<SavedShard> ShardOf(const KeyLayout& layout, uint64_t chunk);
  absl::StatusOr<std::span<const int64_t>> IdsAt(const Extent& extent) const;
  absl::Status Blame(const absl::Status& status) const;

  // Not a path, whose parts would take more memory than all the rest.
  const std::string path_;
  const std::string checksum_;
  const std::shared_ptr<PartitionFile> base_;
  std::shared_ptr<blob::MappedFile> mapping_;
  std::optional<TensorIndex> header_;
  // By name, width and whether they are bf16.
  std::map<std::tuple<std::string, size_t, bool>, std::shared_ptr<const SortedRows>> tables_;
};

}  // namespace kvtrain
