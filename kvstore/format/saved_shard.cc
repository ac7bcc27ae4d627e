#include "kvstore/format/saved_shard.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

using Columns = RowSource::Columns;

constexpr uint64_t kCounters = sizeof(ShardCounters) / sizeof(uint64_t);

std::string ShardPrefix(const KeyLayout& layout, uint64_t chunk) {
  return absl::StrCat(EscapedName(layout.name()), "/", chunk, "/");
}

// The type in which a key's optimizer state is kept, and its values too unless they are bf16 rows.
const char* WorkingType(const KeyLayout& layout) { return layout.doubles() ? "F64" : "F32"; }

// How rows divide into the tensors `rows` and `row_state`.
struct RowColumns {
  static RowColumns Of(const KeyLayout& layout, uint64_t state_values) {
    if (layout.has_bf16_rows()) return {"BF16", layout.row_width(), state_values};
    return {WorkingType(layout), layout.row_width() + state_values};
  }

  const char* dtype;
  uint64_t width;
  uint64_t state_width = 0;
};

constexpr RowColumns kCandidateColumns{"I32", 1};

template <typename Append>
SafetensorsWriter::Producer FromBatches(RowSource& source, Columns columns, Append append) {
  return [&source, columns, append](ByteSink& sink) -> absl::Status {
    const std::unique_ptr<RowCursor> cursor = source.Open(columns);
    Append take = append;
    for (RowBatch batch; !sink.failed(); NoteProgress()) {
      KVTRAIN_TRY(cursor->Next(batch));
      if (batch.size() == 0) break;
      KVTRAIN_TRY(take(batch, sink));
    }
    return absl::OkStatus();
  };
}

SafetensorsWriter::Producer FromRows(RowSource& source, size_t offset, size_t bytes) {
  return FromBatches(source, Columns::kAll, [=](const RowBatch& batch, ByteSink& sink) {
    if (bytes == batch.row_bytes) {
      sink.Append({batch.row(0), batch.size() * bytes});
    } else {
      for (size_t i = 0; i < batch.size(); ++i) sink.Append({batch.row(i) + offset, bytes});
    }
    return absl::OkStatus();
  });
}

// A checkpoint whose ids are out of order could not be loaded, so it must not be committed.
absl::Status AppendRisingIds(std::span<const int64_t> ids, std::optional<int64_t>& last,
                             ByteSink& sink) {
  if (ids.empty()) return absl::OkStatus();
  if (last >= ids.front() || std::ranges::adjacent_find(ids, std::greater_equal()) != ids.end()) {
    return absl::InternalError("a shard's ids came out of order");
  }
  last = ids.back();
  sink.Append(std::as_bytes(ids));
  return absl::OkStatus();
}

// With `omits_empty`, it leaves out the tensors that would hold nothing.
absl::Status AddRowTensors(RowSource& source, const std::string& prefix, const RowColumns& columns,
                           bool is_delta, bool has_touched, bool omits_empty,
                           SafetensorsWriter& file) {
  if (is_delta) {
    // They are read twice, so that no more than one shard's are held at a time.
    KVTRAIN_ASSIGN(const std::vector<int64_t> dropped, source.Dropped());
    if (!dropped.empty() || !omits_empty) {
      file.Add(prefix + "dropped_ids", "I64", {dropped.size()},
               [&source](ByteSink& sink) -> absl::Status {
                 KVTRAIN_ASSIGN(const std::vector<int64_t> ids, source.Dropped());
                 std::optional<int64_t> last;
                 return AppendRisingIds(ids, last, sink);
               });
    }
  }
  KVTRAIN_ASSIGN(const uint64_t count, source.Count());
  if (count == 0 && omits_empty) return absl::OkStatus();
  file.Add(
      prefix + "ids", "I64", {count},
      FromBatches(source, Columns::kIds,
                  [last = std::optional<int64_t>()](const RowBatch& batch, ByteSink& sink) mutable {
                    return AppendRisingIds(batch.ids, last, sink);
                  }));
  if (has_touched) {
    file.Add(prefix + "touched", "I64", {count},
             FromBatches(source, Columns::kIds, [](const RowBatch& batch, ByteSink& sink) {
               sink.Append(std::as_bytes(std::span(batch.touched)));
               return absl::OkStatus();
             }));
  }
  const size_t bytes = columns.width * BytesPerValue(columns.dtype);
  file.Add(prefix + "rows", columns.dtype, {count, columns.width}, FromRows(source, 0, bytes));
  if (columns.state_width > 0) {
    file.Add(prefix + "row_state", "F32", {count, columns.state_width},
             FromRows(source, bytes, columns.state_width * sizeof(float)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Extent> FindOptional(const TensorIndex& index, const std::string& name,
                                    const char* dtype, uint64_t count) {
  if (!index.tensors().contains(name)) return Extent();
  return index.Find(name, dtype, {count});
}

uint64_t LengthOf(const TensorIndex& index, const std::string& name) {
  const std::vector<uint64_t> shape = index.ShapeOf(name);
  return shape.empty() ? 0 : shape.front();
}

absl::StatusOr<SavedRows> FindRows(const TensorIndex& index, const std::string& prefix,
                                   const RowColumns& columns, bool is_optional) {
  SavedRows saved{.count = LengthOf(index, prefix + "ids")};
  const std::string dropped = prefix + "dropped_ids";
  KVTRAIN_ASSIGN(saved.dropped_ids, FindOptional(index, dropped, "I64", LengthOf(index, dropped)));
  if (is_optional && !index.tensors().contains(prefix + "ids")) return saved;
  KVTRAIN_ASSIGN(saved.ids, index.Find(prefix + "ids", "I64", {saved.count}));
  KVTRAIN_ASSIGN(saved.touched, FindOptional(index, prefix + "touched", "I64", saved.count));
  KVTRAIN_ASSIGN(saved.rows,
                 index.Find(prefix + "rows", columns.dtype, {saved.count, columns.width}));
  if (columns.state_width > 0) {
    KVTRAIN_ASSIGN(saved.state,
                   index.Find(prefix + "row_state", "F32", {saved.count, columns.state_width}));
  }
  return saved;
}

}  // namespace

std::string EscapedName(const std::string& key) { return absl::CEscape(key); }

absl::Status AddShard(const KeyLayout& layout, uint64_t chunk, const ShardImage& image,
                      bool has_touched, SafetensorsWriter& file) {
  const std::string prefix = ShardPrefix(layout, chunk);
  const ShardCounters& counters = image.counters;
  file.AddCounters(prefix + "counters",
                   {counters.optimizer_kind, counters.state_values, counters.optimizer_steps,
                    counters.changes, counters.first_version, counters.broadcast_kind});
  if (!layout.is_dense()) {
    KVTRAIN_TRY(AddRowTensors(*image.rows, prefix, RowColumns::Of(layout, counters.state_values),
                              image.is_delta, has_touched, /*omits_empty=*/false, file));
    if (!image.candidates) return absl::OkStatus();
    return AddRowTensors(*image.candidates, prefix + "candidate_", kCandidateColumns,
                         image.is_delta, has_touched, /*omits_empty=*/true, file);
  }
  const auto add = [&](const char* part, const char* dtype, const Bytes& bytes) {
    file.AddVector(prefix + part, dtype, {bytes.data(), bytes.size()});
  };
  add("values", WorkingType(layout), image.values);
  add("state", WorkingType(layout), image.state);
  if (!image.view.empty()) add("view", "F32", image.view);
  if (!image.residual.empty()) add("residual", "F32", image.residual);
  if (counters.broadcast_kind != 0) add("broadcast", "U8", image.broadcast);
  return absl::OkStatus();
}

absl::StatusOr<SavedShard> SavedShard::Read(const blob::Reader& file, const TensorIndex& index,
                                            const KeyLayout& layout, uint64_t chunk) {
  const std::string prefix = ShardPrefix(layout, chunk);
  SavedShard saved;
  KVTRAIN_ASSIGN(const Extent counters, index.Find(prefix + "counters", "I64", {kCounters}));
  KVTRAIN_TRY(file.ReadAt(counters.offset, std::as_writable_bytes(std::span(&saved.counters, 1))));

  const uint64_t count = layout.is_dense() ? layout.ChunkValues(chunk) : layout.row_width();
  const uint64_t state = saved.counters.state_values;
  constexpr uint64_t kMaxStatePerValue = 16;
  if (state > kMaxStatePerValue * (count + 1)) {
    return Invalid("no optimizer keeps ", state, " values of state for ", count);
  }
  if (!layout.is_dense()) {
    saved.is_delta = index.tensors().contains(prefix + "dropped_ids");
    KVTRAIN_ASSIGN(saved.rows,
                   FindRows(index, prefix, RowColumns::Of(layout, state), /*is_optional=*/false));
    KVTRAIN_ASSIGN(saved.candidates,
                   FindRows(index, prefix + "candidate_", kCandidateColumns, /*is_optional=*/true));
    return saved;
  }
  KVTRAIN_ASSIGN(saved.values, index.Find(prefix + "values", WorkingType(layout), {count}));
  KVTRAIN_ASSIGN(saved.state, index.Find(prefix + "state", WorkingType(layout), {state}));
  KVTRAIN_ASSIGN(saved.view, FindOptional(index, prefix + "view", "F32", count));
  KVTRAIN_ASSIGN(saved.residual, FindOptional(index, prefix + "residual", "F32", count));
  if (!IsBroadcast(saved.counters.broadcast_kind)) {
    return Invalid("it has an unknown kind of broadcast");
  }
  const auto kind = static_cast<Broadcast>(saved.counters.broadcast_kind);
  if (kind != Broadcast::kNothing) {
    KVTRAIN_ASSIGN(saved.broadcast,
                   index.Find(prefix + "broadcast", "U8", {BroadcastBytes(kind, count)}));
  }
  return saved;
}

}  // namespace kvtrain
