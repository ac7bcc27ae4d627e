#include "kvstore/wire/key_layout.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/cpu/normal.h"
#include "kernels/half.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

using proto::KeySpec;

constexpr std::string_view kTagPrefix = "kvtrain/gather/";
constexpr std::string_view kCollectionPrefix = "kvtrain-collection/";

std::string DescribeSpec(const KeySpec& spec) {
  std::string text = absl::StrCat(absl::AsciiStrToLower(KeySpec::Layout_Name(spec.layout())), " ",
                                  NameOf(static_cast<DType>(spec.dtype())), " [",
                                  absl::StrJoin(spec.shape(), ", "), "] (",
                                  absl::AsciiStrToLower(KeySpec::Mode_Name(spec.mode())));
  if (spec.mode() == KeySpec::SSP) absl::StrAppend(&text, ", staleness ", spec.staleness());
  if (spec.reduction()) absl::StrAppend(&text, ", reduction");
  if (spec.min_count() != 0) absl::StrAppend(&text, ", min_count ", spec.min_count());
  if (spec.ttl_steps() != 0) absl::StrAppend(&text, ", ttl_steps ", spec.ttl_steps());
  if (spec.max_rows() != 0) absl::StrAppend(&text, ", max_rows ", spec.max_rows());
  if (spec.row_dtype() == proto::ENCODING_BFLOAT16) absl::StrAppend(&text, ", stored as bf16");
  if (spec.layout() == KeySpec::TABLE) {
    return absl::StrCat(text, ", ", absl::AsciiStrToLower(KeySpec::RowInit_Name(spec.row_init())),
                        " ", spec.init_scale(), ", seed ", spec.seed(), ")");
  }
  return absl::StrCat(text, ", chunks of ", spec.chunk_values(), ")");
}

absl::Status CheckCollectionTables(const KeySpec& spec) {
  if (spec.dtype() != proto::ENCODING_FLOAT32) return Invalid("a collection holds fp32");
  if (spec.tables_size() < 2 || spec.tables_size() > kMaxCollectionTables) {
    return Invalid("a collection has from 2 to ", kMaxCollectionTables, " tables");
  }
  std::set<std::string> names;
  for (const KeySpec::Table& table : spec.tables()) {
    if (table.dim() == 0 || table.dim() > kMaxRowValues) {
      return Invalid("table ", Quoted(table.name()), " cannot have rows of ", table.dim());
    }
    if (!names.insert(table.name()).second) {
      return Invalid("it has table ", Quoted(table.name()), " twice");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSettings(const KeySpec& spec) {
  if (!KeySpec::Layout_IsValid(spec.layout()) || !KeySpec::Mode_IsValid(spec.mode()) ||
      !KeySpec::RowInit_IsValid(spec.row_init()) || spec.dtype() < proto::ENCODING_FLOAT32 ||
      spec.dtype() > proto::ENCODING_BFLOAT16) {
    return Invalid("unknown layout, mode, init or type");
  }
  if (static_cast<size_t>(spec.shape_size()) > kMaxDimensions) {
    return Invalid("a shape has at most ", kMaxDimensions, " dimensions");
  }
  if (spec.layout() == KeySpec::TABLE) {
    if (spec.dtype() != proto::ENCODING_FLOAT32) return Invalid("a table travels as fp32");
    if (spec.row_dtype() != proto::ENCODING_FLOAT32 &&
        spec.row_dtype() != proto::ENCODING_BFLOAT16) {
      return Invalid("a table's rows are stored as fp32 or bf16");
    }
    if (std::isfinite(spec.init_scale()) && spec.init_scale() >= 0) return absl::OkStatus();
    return Invalid("init_scale must be finite and at least 0, not ", spec.init_scale());
  }
  if (spec.min_count() != 0 || spec.ttl_steps() != 0 || spec.max_rows() != 0) {
    return Invalid("only a table admits and drops rows");
  }
  if (spec.row_dtype() != proto::ENCODING_FLOAT32) return Invalid("only a table has a row type");
  if (spec.layout() == KeySpec::COLLECTION) return CheckCollectionTables(spec);
  if (spec.layout() == KeySpec::ROW_SPARSE && spec.shape().empty()) {
    return Invalid("a row-sparse key needs a shape");
  }
  if (spec.chunk_values() == 0 || spec.chunk_values() % kBlockValues != 0 ||
      spec.chunk_values() > kMaxChunkValues) {
    return Invalid("a chunk must be a multiple of ", kBlockValues, " values and at most ",
                   kMaxChunkValues, ", not ", spec.chunk_values());
  }
  return absl::OkStatus();
}

// The product of the dimensions from `first` on, or more than kMaxKeyValues.
uint64_t CountValues(const KeySpec& spec, int first) {
  uint64_t count = 1;
  for (int i = first; i < spec.shape_size(); ++i) {
    if (__builtin_mul_overflow(count, spec.shape(i), &count)) return kMaxKeyValues + 1;
  }
  return count;
}

}  // namespace

const char* NameOf(DType dtype) {
  constexpr std::array kNames = {"fp32", "fp64", "fp16", "bf16"};
  return kNames[static_cast<size_t>(dtype)];
}

absl::StatusOr<KeyLayout> KeyLayout::Create(const std::string& name, const KeySpec& spec,
                                            size_t partitions) {
  KeyLayout layout;
  layout.name_ = name;
  layout.spec_ = spec;
  if (name.empty() || name.size() > kMaxKeyBytes) {
    return Invalid(layout.Label(), ": a name has from 1 to ", kMaxKeyBytes, " bytes");
  }
  if (absl::Status status = CheckSettings(spec); !status.ok()) {
    return Within(layout.Label(), status);
  }
  if (spec.gather() != name.starts_with(kTagPrefix)) {
    return Invalid(layout.Label(), ": names under ", std::string(kTagPrefix), " are all_gather's");
  }
  if (layout.is_collection() != name.starts_with(kCollectionPrefix)) {
    return Invalid(layout.Label(), ": names under ", std::string(kCollectionPrefix),
                   " are collections'");
  }
  layout.partitions_ = partitions;
  layout.name_hash_ = XXH3_64bits(name.data(), name.size());
  layout.values_ = CountValues(spec, 0);
  if (layout.values_ > kMaxKeyValues) {
    return Invalid(layout.Label(), ": a key has at most ", kMaxKeyValues, " values");
  }
  if (spec.gather() && !(layout.is_dense() && layout.is_sync() && layout.values_ == 0)) {
    return Invalid(layout.Label(), " must be dense, synchronous and empty");
  }
  if (layout.is_dense()) return layout;
  if (layout.is_collection()) {
    for (const KeySpec::Table& table : spec.tables()) layout.table_widths_.push_back(table.dim());
    return layout;
  }

  layout.row_width_ = CountValues(spec, layout.is_table() ? 0 : 1);
  if (layout.row_width_ == 0 || layout.row_width_ > kMaxRowValues) {
    return Invalid(layout.Label(), ": a row has from 1 to ", kMaxRowValues, " values, not ",
                   layout.row_width_);
  }
  if (layout.is_table()) layout.table_widths_ = {layout.row_width_};
  layout.rows_per_chunk_ = std::max<uint64_t>(1, spec.chunk_values() / layout.row_width_);
  return layout;
}

std::string KeyLayout::NameOfTag(std::string_view tag) {
  return std::string(kTagPrefix).append(tag);
}

std::string KeyLayout::NameOfCollection(std::span<const std::string> tables) {
  if (tables.size() == 1) return tables.front();
  uint64_t hash = 0;
  for (const std::string& table : tables) {
    hash = XXH3_64bits_withSeed(table.data(), table.size(), hash);
  }
  return absl::StrCat(std::string(kCollectionPrefix), absl::Hex(hash));
}

std::string KeyLayout::Label() const {
  if (is_collection() && spec_.tables_size() > 1) {
    const int more = spec_.tables_size() - 1;
    return absl::StrCat(
        "the collection of ", Quoted(spec_.tables(0).name()), " and ",
        more == 1 ? Quoted(spec_.tables(1).name()) : absl::StrCat(more, " more tables"));
  }
  if (is_gather() && name_.starts_with(kTagPrefix)) {
    return "all_gather " + Quoted(name_.substr(kTagPrefix.size()));
  }
  return absl::StrCat(is_table() ? "table " : "key ", Quoted(name_));
}

absl::Status KeyLayout::CheckSameSpec(const KeySpec& other) const {
  if (other.SerializeAsString() == spec_.SerializeAsString()) return absl::OkStatus();
  return Invalid(Label(), " is declared as ", DescribeSpec(spec_), " and as ", DescribeSpec(other));
}

uint64_t KeyLayout::chunks() const {
  return std::max<uint64_t>(1, DivideRoundingUp(values_, spec_.chunk_values()));
}

size_t KeyLayout::ChunkValues(uint64_t chunk) const {
  return std::min(spec_.chunk_values(), values_ - ChunkStart(chunk));
}

uint32_t KeyLayout::PartitionOfChunk(uint64_t chunk) const {
  return static_cast<uint32_t>((name_hash_ % partitions_ + chunk) % partitions_);
}

uint64_t KeyLayout::MaxRowsIn(uint32_t partition) const {
  if (spec_.max_rows() == 0) return UINT64_MAX;
  return spec_.max_rows() / partitions_ + (partition < spec_.max_rows() % partitions_ ? 1 : 0);
}

absl::Status KeyLayout::CheckRow(uint64_t id) const {
  if (is_table() || id < spec_.shape(0)) return absl::OkStatus();
  return Invalid(Label(), " has ", spec_.shape(0), " rows, so it has no row ", id);
}

void KeyLayout::FirstRow(uint64_t id, std::byte* row) const {
  if (!is_table() || spec_.row_init() == KeySpec::ZEROS) {
    std::memset(row, 0, WorkingBytes(row_width_));
    return;
  }
  Random random = Random(spec_.seed()).Fork(name_hash_).Fork(id);
  if (spec_.row_init() == KeySpec::NORMAL) {
    cpu::DrawNormal(random, spec_.init_scale(), row_width_, row);
  } else {
    for (size_t i = 0; i < row_width_; ++i) StoreAt(row, i, random.Uniform(spec_.init_scale()));
  }
  if (!has_bf16_rows()) return;
  for (size_t i = 0; i < row_width_; ++i) {
    StoreAt(row, i, ToFloat(ToBFloat16(LoadAt<float>(row, i))));
  }
}

}  // namespace kvtrain
