#include "kvstore/format/saved_shard.h"

#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/format/safetensors.h"

namespace kvtrain {
namespace {

constexpr uint64_t kCounters = sizeof(ShardCounters) / sizeof(uint64_t);

absl::StatusOr<std::span<const std::byte>> ReadOptional(const TensorFile& file,
                                                        const std::string& name, const char* dtype,
                                                        uint64_t count) {
  if (file.ShapeOf(name).empty()) return std::span<const std::byte>();
  return file.BytesOf(name, dtype, {count});
}

absl::StatusOr<SavedRows> ReadSavedRows(const TensorFile& file, const std::string& prefix,
                                        const char* dtype, uint64_t width) {
  const std::vector<uint64_t> shape = file.ShapeOf(prefix + "ids");
  SavedRows saved{.count = shape.empty() ? 0 : shape.front(),
                  .row_bytes = width * BytesPerValue(dtype)};
  KVTRAIN_ASSIGN(saved.ids, file.BytesOf(prefix + "ids", "I64", {saved.count}));
  KVTRAIN_ASSIGN(saved.rows, file.BytesOf(prefix + "rows", dtype, {saved.count, width}));
  KVTRAIN_ASSIGN(saved.touched, ReadOptional(file, prefix + "touched", "I64", saved.count));
  return saved;
}

}  // namespace

std::string EscapedName(const std::string& key) { return absl::CEscape(key); }

std::string ShardPrefix(const KeyLayout& layout, uint64_t chunk) {
  return absl::StrCat(EscapedName(layout.name()), "/", chunk, "/");
}

void AddCounters(const ShardCounters& counters, SafetensorsWriter& file,
                 const std::string& prefix) {
  file.AddCounters(prefix + "counters",
                   {counters.optimizer_kind, counters.state_values, counters.optimizer_steps,
                    counters.changes, counters.first_version, counters.broadcast_kind});
}

absl::StatusOr<SavedShard> SavedShard::Read(const TensorFile& file, const KeyLayout& layout,
                                            uint64_t chunk) {
  const std::string prefix = ShardPrefix(layout, chunk);
  const char* type = WorkingType(layout);
  SavedShard saved;
  KVTRAIN_ASSIGN(const auto counters, file.BytesOf(prefix + "counters", "I64", {kCounters}));
  saved.counters = LoadAt<ShardCounters>(counters.data());

  const uint64_t count = layout.is_dense() ? layout.ChunkValues(chunk) : layout.row_width();
  const uint64_t state = saved.counters.state_values;
  constexpr uint64_t kMaxStatePerValue = 16;
  if (state > kMaxStatePerValue * (count + 1)) {
    return Invalid("no optimizer keeps ", state, " values of state for ", count);
  }
  if (!layout.is_dense()) {
    KVTRAIN_ASSIGN(saved.rows, ReadSavedRows(file, prefix, type, count + state));
    KVTRAIN_ASSIGN(saved.candidates, ReadSavedRows(file, prefix + "candidate_", "I32", 1));
    return saved;
  }
  KVTRAIN_ASSIGN(saved.values, file.BytesOf(prefix + "values", type, {count}));
  KVTRAIN_ASSIGN(saved.state, file.BytesOf(prefix + "state", type, {state}));
  KVTRAIN_ASSIGN(saved.view, ReadOptional(file, prefix + "view", "F32", count));
  KVTRAIN_ASSIGN(saved.residual, ReadOptional(file, prefix + "residual", "F32", count));
  if (saved.counters.broadcast_kind > 2) return Invalid("it has an unknown kind of broadcast");
  if (saved.counters.broadcast_kind != 0) {
    KVTRAIN_ASSIGN(saved.broadcast, file.BytesOf(prefix + "broadcast", "U8",
                                                 {EncodedBytes(Encoding::kTwoBitAuto, count)}));
  }
  return saved;
}

}  // namespace kvtrain
