#include "worker/data/load/load_tables.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "worker/data/load/sides.h"
#include "worker/data/load/training_scan.h"
#include "worker/data/load/valid_after.h"
#include "worker/data/load/validation_scan.h"
#include "worker/data/tabular/find_layout.h"
#include "worker/data/tabular/json_rows.h"

namespace kvtrain {
namespace {

// Resolves the roles, and checks that all files have the same features.
absl::StatusOr<std::vector<Layout>> FindTrainingFiles(const DataOptions& options,
                                                      const LayoutHints& hints, ColumnRoles& roles,
                                                      Data& data) {
  KVTRAIN_ASSIGN(std::vector<Layout> files, FindLayouts(options.train, hints, data.notes));
  const Layout& first = files.front();
  KVTRAIN_TRY(roles.Resolve(first));
  if (roles.FeaturesOf(first).empty())
    return Invalid(first.path,
                   ": it has no column but the label; if that is wrong, pass --delimiter");
  for (Layout& file : files) {
    KVTRAIN_TRY(first.IndicesOf(roles.FeaturesOf(file)).status());
    file.refuses_other_keys = true;
  }
  if (absl::c_linear_search(first.names, ""))
    data.notes.emplace_back("a column that has no name is ignored");
  if (options.inherited && options.inherited->schema)
    KVTRAIN_TRY(roles.Inherit(*options.inherited->schema, first));
  return files;
}

absl::Status AddValidation(const DataOptions& options, const std::vector<Layout>& files,
                           const TabularDataset& training, Data& data) {
  KVTRAIN_ASSIGN(TabularDataset tables, ScanValidation(options, files, training));
  if (tables.record_index.records() > 0) return SetValidationSide(options, std::move(tables), data);
  if (options.valid_after.empty()) return Invalid(options.valid, ": there are no examples in it");
  return Invalid("--valid-after ", options.valid_after, " leaves no examples to validate on");
}

absl::StatusOr<Data> LoadTablesOnce(const DataOptions& options, bool criteo, bool reads_all_keys) {
  KVTRAIN_ASSIGN(ColumnRoles roles, ColumnRoles::Read(options, criteo));
  KVTRAIN_ASSIGN(LayoutHints hints, roles.Hints(options));
  hints.reads_all_keys = reads_all_keys;
  Data data;
  KVTRAIN_ASSIGN(std::vector<Layout> files, FindTrainingFiles(options, hints, roles, data));
  std::vector<Layout> valid_files;
  if (!options.valid_after.empty()) {
    KVTRAIN_ASSIGN(valid_files, SplitByTime(options.valid_after, options.on_progress, files));
  }
  KVTRAIN_ASSIGN(const TabularDataset training, ScanTraining(options, roles, files, data));
  data.schema = training.schema;
  data.rules = data.schema->rules();
  data.classes = training.labels.classes();
  KVTRAIN_TRY(SetTrainingSide(options, training, data));

  if (!options.valid.empty()) {
    KVTRAIN_ASSIGN(hints, roles.Hints(options));
    hints.expected_keys = data.schema->names();
    KVTRAIN_ASSIGN(valid_files, FindLayouts(options.valid, hints, data.notes));
  }
  if (!valid_files.empty()) KVTRAIN_TRY(AddValidation(options, valid_files, training, data));
  return data;
}

}  // namespace

absl::StatusOr<Data> LoadTables(const DataOptions& options, bool criteo) {
  absl::StatusOr<Data> data = LoadTablesOnce(options, criteo, /*reads_all_keys=*/false);
  if (IsOtherKeyError(data.status()))
    return LoadTablesOnce(options, criteo, /*reads_all_keys=*/true);
  return data;
}

absl::Status LoadValidationTables(const DataOptions& options, Data& data) {
  const Schema& schema = *data.schema;
  KVTRAIN_ASSIGN(ColumnRoles roles, ColumnRoles::Read(options, /*criteo=*/false));
  roles.labels = {schema.label()};
  if (roles.file_columns.empty()) roles.file_columns = schema.file_columns();
  KVTRAIN_ASSIGN(LayoutHints hints, roles.Hints(options));
  hints.header_has = {{schema.label()}};
  hints.expected_keys = schema.names();
  KVTRAIN_ASSIGN(const std::vector<Layout> files, FindLayouts(options.valid, hints, data.notes));

  TabularDataset training{.schema = schema,
                          .features_each = static_cast<double>(schema.fields().size()),
                          .extra = roles.extra};
  KVTRAIN_ASSIGN(training.labels, Labels::Create(options.label_map,
                                                 data.target ? Labels::Kind::kTargets
                                                             : Labels::Kind::kWholeNumbersOrText,
                                                 data.rules));
  KVTRAIN_TRY(training.labels.Inherit(data.classes));
  return AddValidation(options, files, training, data);
}

}  // namespace kvtrain
