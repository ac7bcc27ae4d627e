// How a key is cut up, and where the pieces live. Clients and servers work it out alike, from the
// key's name and spec and the job's number of partitions, and never from the number of servers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/codec.h"
#include "kernels/random.h"
#include "kernels/tensor.h"
#include "proto/data.pb.h"

namespace kvtrain {

// Smaller keys gain little from the 2-bit codecs' blocks, so 2bit-auto and topk leave them whole.
constexpr size_t kMinAutoValues = 1024;

constexpr Encoding WholeEncoding(DType dtype) { return static_cast<Encoding>(dtype); }

const char* NameOf(DType dtype);

class KeyLayout {
 public:
  static absl::StatusOr<KeyLayout> Create(const std::string& name, const proto::KeySpec& spec,
                                          size_t partitions);

  // The name of the key that carries an all_gather under `tag`.
  static std::string NameOfTag(std::string_view tag);
  // The name of the key that steps these tables together. A single table's is its own.
  static std::string NameOfCollection(std::span<const std::string> tables);

  const std::string& name() const { return name_; }
  uint64_t name_hash() const { return name_hash_; }
  // "key 'w'", "table 'users'", "the collection of 'users' and 25 more tables" or "all_gather
  // 'metrics'"
  std::string Label() const;
  const proto::KeySpec& spec() const { return spec_; }
  // An error that quotes both, unless `other` is this key's spec.
  absl::Status CheckSameSpec(const proto::KeySpec& other) const;

  bool is_dense() const { return spec_.layout() == proto::KeySpec::DENSE; }
  bool is_table() const { return spec_.layout() == proto::KeySpec::TABLE; }
  bool is_collection() const { return spec_.layout() == proto::KeySpec::COLLECTION; }
  bool is_gather() const { return spec_.gather(); }
  // Keys under "kvtrain/" carry the library's own exchanges, and are neither saved nor loaded.
  bool is_internal() const { return name_.starts_with("kvtrain/"); }
  bool is_sync() const { return spec_.mode() == proto::KeySpec::SYNC; }
  DType dtype() const { return static_cast<DType>(spec_.dtype()); }
  size_t partitions() const { return partitions_; }

  // Arithmetic is in doubles for fp64 keys, and in floats for all others.
  bool doubles() const { return dtype() == DType::kFloat64; }
  Codec working() const { return {doubles() ? Encoding::kFloat64 : Encoding::kFloat32}; }
  size_t WorkingBytes(size_t count) const { return EncodedBytes(working().encoding, count); }

  // Not for tables.
  uint64_t values() const { return values_; }

  // Dense keys. Even an empty one has a chunk.
  uint64_t chunks() const;
  uint64_t ChunkStart(uint64_t chunk) const { return chunk * spec_.chunk_values(); }
  size_t ChunkValues(uint64_t chunk) const;
  // A key's chunks go round the partitions in turn, which spreads even a few of them evenly.
  uint32_t PartitionOfChunk(uint64_t chunk) const;

  // Row-sparse keys and tables.
  size_t row_width() const { return row_width_; }
  bool has_bf16_rows() const { return spec_.row_dtype() == proto::ENCODING_BFLOAT16; }
  // The bytes in which a row's values are stored. Its optimizer state follows, in the working type.
  size_t RowValueBytes() const {
    return has_bf16_rows() ? row_width_ * sizeof(uint16_t) : WorkingBytes(row_width_);
  }
  uint32_t PartitionOfRow(uint64_t id) const {
    if (!is_table()) return PartitionOfChunk(id / rows_per_chunk_);
    return static_cast<uint32_t>(((Scramble(id ^ name_hash_) >> 32) * partitions_) >> 32);
  }
  // The row width of each of a collection's tables, or of a table itself.
  std::span<const size_t> table_widths() const { return table_widths_; }
  bool evicts() const { return spec_.ttl_steps() != 0 || spec_.max_rows() != 0; }
  // A partition's share of a table's max_rows.
  uint64_t MaxRowsIn(uint32_t partition) const;
  absl::Status CheckRow(uint64_t id) const;
  // Writes the working values that a row has before its first push. The stored type holds them
  // exactly.
  void FirstRow(uint64_t id, std::byte* row) const;

 private:
  KeyLayout() = default;

  std::string name_;
  proto::KeySpec spec_;
  size_t partitions_ = 0;
  uint64_t name_hash_ = 0;
  uint64_t values_ = 0;
  size_t row_width_ = 0;
  uint64_t rows_per_chunk_ = 0;
  std::vector<size_t> table_widths_;
};

}  // namespace kvtrain
