#include "worker/data/load/validation_scan.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "worker/data/load/training_scan.h"
#include "worker/data/tabular/record_checker.h"

namespace kvtrain {
namespace {

class ValidationScan final : public RecordObserver {
 public:
  ValidationScan(const DataOptions& options, const std::vector<Layout>& files,
                 const std::vector<RecordColumns>& columns, const RecordChecker& checker,
                 Labels labels)
      : files_(files),
        columns_(columns),
        fresh_checker_(checker),
        checker_(checker),
        labels_(std::move(labels)),
        progress_(options.on_progress) {}

  absl::Status Observe(size_t file, const RowReader& row) override {
    progress_.Add();
    const RecordColumns& columns = columns_[file];
    KVTRAIN_TRY(ReadLabel(row.cells()[columns.label()], DecimalMark::kPoint, labels_, example_));
    KVTRAIN_TRY(columns.WeightIn(row.cells(), DecimalMark::kPoint).status());
    return checker_.Check(file, row, columns.indices, example_);
  }

  nlohmann::json TakeState() override {
    return std::exchange(checker_.number_formats(), fresh_checker_.number_formats()).State();
  }

  absl::Status Merge(const nlohmann::json& state, size_t /*first_file*/,
                     size_t /*lines_before*/) override {
    checker_.number_formats().Merge(state, files_);
    return absl::OkStatus();
  }

  RecordChecker& checker() { return checker_; }

 private:
  const std::vector<Layout>& files_;
  const std::vector<RecordColumns>& columns_;
  RecordChecker fresh_checker_;
  RecordChecker checker_;
  Labels labels_;
  ProgressCounter progress_;
  Example example_;
};

}  // namespace

absl::StatusOr<TabularDataset> ScanValidation(const DataOptions& options,
                                              const std::vector<Layout>& files,
                                              const TabularDataset& training) {
  TabularDataset tables{.schema = training.schema,
                        .labels = training.labels,
                        .features_each = training.features_each,
                        .extra = training.extra,
                        .mean_weight = training.mean_weight};
  const Schema& schema = *tables.schema;
  KVTRAIN_ASSIGN(const auto columns,
                 RecordColumns::In(files, schema.names(), schema.label(), tables.extra));
  KVTRAIN_ASSIGN(const DecimalMark given, ParseDecimalMark(options.decimal));
  const auto target =
      options.task == "regress" ? std::optional(training.label_format) : std::nullopt;
  ValidationScan scan(options, files, columns, RecordChecker(schema, files.size(), given, target),
                      tables.labels);
  KVTRAIN_ASSIGN(tables.record_index, RunFirstPass(files, AllIndices(columns), options.index_limits,
                                                   options.readers, scan));
  KVTRAIN_ASSIGN(tables.marks, scan.checker().Finish());
  return tables;
}

}  // namespace kvtrain
