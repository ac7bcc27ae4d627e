#include "worker/data/load/load_tables.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "worker/data/load/training_scan.h"
#include "worker/data/tabular/record_checker.h"
#include "worker/data/text/files.h"

namespace kvtrain {
namespace {

// Bounds the shuffling buffer of a wide table, or one of long texts.
constexpr double kMaxBufferFeatures = 1 << 21;

// Resolves the roles, and checks that all files have the same features.
absl::StatusOr<std::vector<Layout>> FindTrainingFiles(const DataOptions& options,
                                                      ColumnRoles& roles, Data& data) {
  KVTRAIN_ASSIGN(const LayoutHints hints, roles.Hints(options));
  KVTRAIN_ASSIGN(std::vector<Layout> files, FindLayouts(options.train, hints, data.notes));
  const Layout& first = files.front();
  KVTRAIN_TRY(roles.Resolve(first));
  if (roles.FeaturesOf(first).empty())
    return Invalid(first.path,
                   ": it has no column but the label; if that is wrong, pass --delimiter");
  for (const Layout& file : files) KVTRAIN_TRY(first.IndicesOf(roles.FeaturesOf(file)).status());
  if (absl::c_linear_search(first.names, ""))
    data.notes.emplace_back("a column that has no name is ignored");
  if (options.inherited && options.inherited->schema)
    KVTRAIN_TRY(roles.Inherit(*options.inherited->schema, first));
  return files;
}

// Checks that every record fits the training data's columns and classes.
absl::StatusOr<TabularDataset> ScanValidation(const DataOptions& options, const ColumnRoles& roles,
                                              const TabularDataset& training, Data& data) {
  KVTRAIN_ASSIGN(const LayoutHints hints, roles.Hints(options));
  KVTRAIN_ASSIGN(std::vector<Layout> files, FindLayouts(options.valid, hints, data.notes));
  TabularDataset tables{.schema = training.schema,
                        .labels = training.labels,
                        .features_each = training.features_each};
  KVTRAIN_ASSIGN(const auto indices,
                 ColumnIndicesIn(files, tables.schema.names(), tables.schema.label()));
  KVTRAIN_ASSIGN(const DecimalMark given, ParseDecimalMark(options.decimal));
  RecordChecker checker(tables.schema, files.size(), given,
                        data.target ? std::optional(training.label_format) : std::nullopt);
  Example example;
  ProgressCounter progress(options.on_progress);
  const auto check = [&](size_t file, const RowReader& row) {
    progress.Add();
    KVTRAIN_TRY(
        ReadLabel(row.cells()[indices[file].back()], DecimalMark::kPoint, tables.labels, example));
    return checker.Check(file, row, indices[file], example);
  };
  KVTRAIN_ASSIGN(tables.record_index,
                 RecordIndex::Read(std::move(files), options.index_limits, check));
  if (tables.record_index.records() == 0)
    return Invalid(options.valid, ": there are no examples in it");
  KVTRAIN_ASSIGN(tables.marks, checker.Finish());
  return tables;
}

// Returns a stream of one side's examples, or null if it loaded them all into `held`. It loads them
// if all the records fit the shuffling buffer or, with `by_side`, if this side's do.
absl::StatusOr<std::shared_ptr<const Source>> StreamOrLoad(
    const DataOptions& options, const std::shared_ptr<const TabularDataset>& tables,
    const Holdout& side, Dataset& held, bool by_side = false) {
  held = tables->EmptyDataset();
  const size_t buffer_records =
      std::clamp<size_t>(static_cast<size_t>(kMaxBufferFeatures / tables->features_each), 1,
                         options.max_buffer_records);
  std::shared_ptr<const Source> stream = StreamTables(tables, side, buffer_records);
  if (stream->size() == 0) {
    return Invalid("--valid-fraction ", options.valid_fraction, " of ",
                   tables->record_index.records(), " examples leaves one side empty");
  }
  if ((by_side ? stream->size() : tables->record_index.records()) > buffer_records) return stream;
  // A side's examples may lie far apart in the files, so progress is reported after each.
  for (const std::unique_ptr<Batches> batches = stream->InOrder({});;) {
    KVTRAIN_ASSIGN(const Batch batch, batches->Next());
    if (batch.examples.empty()) return nullptr;
    held.Append(*batch.data, batch.examples);
    if (options.on_progress) options.on_progress();
  }
}

}  // namespace

absl::StatusOr<std::vector<Layout>> FindLayouts(const std::string& pattern,
                                                const LayoutHints& hints,
                                                std::vector<std::string>& notes) {
  KVTRAIN_ASSIGN(const std::vector<std::string> paths, ListFiles(pattern));
  std::vector<Layout> layouts;
  for (const std::string& path : paths) {
    KVTRAIN_ASSIGN(Layout layout, FindLayout(path, hints));
    if (layout.skipped_lines > 0) {
      notes.push_back(absl::StrFormat("%s: %d line%s above the table passed over", path,
                                      layout.skipped_lines, layout.skipped_lines == 1 ? "" : "s"));
    }
    if (!layout.names.empty()) layouts.push_back(std::move(layout));
  }
  if (layouts.empty()) return Invalid(pattern, ": there are no examples in it");
  return layouts;
}

absl::StatusOr<Data> LoadTables(const DataOptions& options, bool criteo) {
  KVTRAIN_ASSIGN(ColumnRoles roles, ColumnRoles::Read(options, criteo));
  Data data;
  KVTRAIN_ASSIGN(const std::vector<Layout> files, FindTrainingFiles(options, roles, data));
  KVTRAIN_ASSIGN(TabularDataset scanned, ScanTraining(options, roles, files, data));
  const auto training = std::make_shared<const TabularDataset>(std::move(scanned));
  data.schema = training->schema;
  data.rules = training->schema.rules();
  data.classes = training->labels.classes();

  double fraction = options.valid_fraction;
  if (options.hold_out && fraction == 0 && options.valid.empty()) {
    const uint64_t records = training->record_index.records();
    fraction = static_cast<double>(HeldOutCount(records)) / static_cast<double>(records);
    data.held_out = fraction > 0;
  }
  KVTRAIN_ASSIGN(
      data.train_stream,
      StreamOrLoad(options, training, {fraction, options.seed, /*held_side=*/false}, data.train));
  if (fraction > 0) {
    KVTRAIN_ASSIGN(data.valid_stream,
                   StreamOrLoad(options, training, {fraction, options.seed, /*held_side=*/true},
                                data.valid, /*by_side=*/data.held_out));
  } else if (!options.valid.empty()) {
    KVTRAIN_ASSIGN(scanned, ScanValidation(options, roles, *training, data));
    KVTRAIN_ASSIGN(data.valid_stream,
                   StreamOrLoad(options, std::make_shared<const TabularDataset>(std::move(scanned)),
                                {}, data.valid));
  }
  return data;
}

}  // namespace kvtrain
