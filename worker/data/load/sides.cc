#include "worker/data/load/sides.h"

#include <algorithm>
#include <utility>

#include "worker/data/tabular/table_source.h"

namespace kvtrain {
namespace {

// Bounds the shuffling buffer of a wide table, or one of long texts.
constexpr double kMaxBufferFeatures = 1 << 21;

// Returns a stream of one side's examples, or null if it loaded them all into `held`.
absl::StatusOr<std::shared_ptr<const Source>> StreamOrLoad(
    const DataOptions& options, const std::shared_ptr<const TabularDataset>& tables,
    const Holdout& side, Dataset& held) {
  held = tables->EmptyDataset();
  const size_t buffer_records = BufferRecords(options, *tables);
  std::shared_ptr<const Source> stream = StreamTables(tables, side, buffer_records);
  if (stream->size() == 0) {
    return Invalid("--valid-fraction ", options.valid_fraction, " of ",
                   tables->record_index.records(), " examples leaves one side empty");
  }
  if (tables->record_index.records() > buffer_records) return stream;
  // A side's examples may lie far apart in the files, so progress is reported after each.
  for (const std::unique_ptr<Batches> batches = stream->InOrder({});;) {
    KVTRAIN_ASSIGN(const Batch batch, batches->Next());
    if (batch.examples.empty()) return nullptr;
    held.Append(*batch.data, batch.examples);
    if (options.on_progress) options.on_progress();
  }
}

}  // namespace

size_t BufferRecords(const DataOptions& options, const TabularDataset& tables) {
  return std::clamp<size_t>(
      static_cast<size_t>(kMaxBufferFeatures / std::max(tables.features_each, 1.0)), 1,
      options.max_buffer_records);
}

absl::Status SetTrainingSide(const DataOptions& options, TabularDataset tables, Data& data) {
  const auto shared = std::make_shared<const TabularDataset>(std::move(tables));
  double fraction = options.valid_fraction;
  if (options.hold_out && fraction == 0 && options.valid.empty() && options.valid_after.empty()) {
    const uint64_t records = shared->record_index.records();
    fraction = static_cast<double>(HeldOutCount(records)) / static_cast<double>(records);
    data.held_out = fraction > 0;
  }
  KVTRAIN_ASSIGN(
      data.train_stream,
      StreamOrLoad(options, shared, {fraction, options.seed, /*held_side=*/false}, data.train));
  if (fraction == 0) return absl::OkStatus();
  KVTRAIN_ASSIGN(
      data.valid_stream,
      StreamOrLoad(options, shared, {fraction, options.seed, /*held_side=*/true}, data.valid));
  return absl::OkStatus();
}

absl::Status SetValidationSide(const DataOptions& options, TabularDataset tables, Data& data) {
  KVTRAIN_ASSIGN(data.valid_stream,
                 StreamOrLoad(options, std::make_shared<const TabularDataset>(std::move(tables)),
                              {}, data.valid));
  return absl::OkStatus();
}

}  // namespace kvtrain
