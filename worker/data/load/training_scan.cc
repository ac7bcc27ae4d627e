#include "worker/data/load/training_scan.h"

#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "worker/data/load/data_sanity_checks.h"
#include "worker/data/load/targets.h"
#include "worker/data/tabular/value_ids.h"
#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

constexpr const char* kMissingLabel =
    "the label is missing; if that is a class, rename it with --label-map";

// Whether the label "NA" would be one of several codes, as it is beside "EU". Beside "yes" it is a
// missing value.
bool AreCodes(const std::vector<std::string>& classes) {
  const auto in_capitals = [](const std::string& name) {
    return absl::c_all_of(name, absl::ascii_isupper);
  };
  const auto like_na = [](const std::string& name) {
    return name.size() == 2 && name != "NA" && name != "NO" && name != "OK";
  };
  return absl::c_all_of(classes, in_capitals) && absl::c_any_of(classes, like_na);
}

// One pass over the training files.
class TrainingScan {
 public:
  // `marks` are by file and column. Without them, ambiguous numbers are read with a decimal point.
  TrainingScan(const DataOptions& options, const ColumnRoles& roles,
               const std::vector<Layout>& files, DecimalMark given,
               std::vector<std::vector<DecimalMark>> marks)
      : options_(options),
        roles_(roles),
        files_(files),
        inherited_(options.inherited && options.inherited->schema ? &*options.inherited->schema
                                                                  : nullptr),
        rules_(inherited_ != nullptr ? inherited_->rules() : kReadingRules),
        features_(inherited_ != nullptr ? inherited_->names() : roles.FeaturesOf(files.front())),
        marks_(std::move(marks)),
        number_formats_(ColumnInfos(), files.size(), given),
        progress_(options.on_progress) {
    const std::vector<uint64_t> seeds = SeedsOf(features_, rules_);
    for (size_t i = 0; i < features_.size(); ++i)
      profiles_.emplace_back(features_[i], seeds[i], roles.KindOf(features_[i]), features_.size());
  }

  absl::Status Read() {
    KVTRAIN_ASSIGN(indices_, ColumnIndicesIn(files_, features_, roles_.labels.front()));
    KVTRAIN_ASSIGN(tables_.labels, Labels::Create(options_.label_map,
                                                  regress() ? Labels::Kind::kTargets
                                                            : Labels::Kind::kWholeNumbersOrText,
                                                  rules_));
    if (options_.inherited) KVTRAIN_TRY(tables_.labels.Inherit(options_.inherited->classes));
    const auto observe = [this](size_t file, const RowReader& row) {
      progress_.Add();
      for (size_t column = 0; column < profiles_.size(); ++column) ObserveCell(file, column, row);
      return ObserveLabel(file, row);
    };
    KVTRAIN_ASSIGN(tables_.record_index, RecordIndex::Read(files_, options_.index_limits, observe));
    number_formats_.Finish();
    if (tables_.record_index.records() > 0) return absl::OkStatus();
    return Invalid(options_.train, ": there are no examples in it");
  }

  const NumberFormatDetector& number_formats() const { return number_formats_; }

  absl::StatusOr<TabularDataset> Decide(Data& data) {
    KVTRAIN_TRY(DecideLabels(data));
    std::vector<Column> columns;
    for (size_t i = 0; i < profiles_.size(); ++i) {
      KVTRAIN_ASSIGN(Column column, profiles_[i].Decide());
      if (column.is_numeric()) {
        KVTRAIN_TRY(number_formats_.status(i));
        column.number_format = number_formats_.number_format(i);
      }
      if (inherited_ != nullptr) column = inherited_->columns()[i];
      data.notes.push_back(
          absl::StrFormat("column %-20s %s", Quoted(column.name), profiles_[i].Describe(column)));
      tables_.features_each += profiles_[i].Features(column);
      columns.push_back(std::move(column));
    }
    data.notes.push_back(absl::StrFormat("column %-20s the label", Quoted(roles_.labels.front())));
    tables_.schema = Schema(std::move(columns), roles_.labels.front(), roles_.file_columns, rules_);
    tables_.marks = number_formats_.marks();
    return std::move(tables_);
  }

 private:
  bool regress() const { return options_.task == "regress"; }

  std::vector<NumberFormatDetector::ColumnInfo> ColumnInfos() const {
    std::vector<NumberFormatDetector::ColumnInfo> columns;
    columns.reserve(features_.size() + 1);
    for (size_t i = 0; i < features_.size(); ++i) {
      columns.push_back(
          {features_[i],
           inherited_ != nullptr ? inherited_->columns()[i].number_format : NumberFormat(),
           options_.numeric.has_value()});
    }
    columns.push_back({roles_.labels.front()});
    return columns;
  }

  DecimalMark MarkOf(size_t file, size_t column) const {
    // A column whose mark was not found is an error later, if it holds numbers.
    const bool comma = !marks_.empty() && marks_[file][column] == DecimalMark::kComma;
    return comma ? DecimalMark::kComma : DecimalMark::kPoint;
  }

  void ObserveCell(size_t file, size_t column, const RowReader& row) {
    const absl::string_view cell = row.cells()[indices_[file][column]];
    ColumnProfile& profile = profiles_[column];
    if (IsMissing(cell)) return profile.ObserveMissing(cell);
    std::optional<double> number;
    if (profile.takes_numbers()) {
      number = rules_ == kLiteralRules
                   ? ParseNumber(cell)
                   : number_formats_.Observe(file, column, cell, row).With(MarkOf(file, column));
    }
    profile.Observe(cell, number, row);
  }

  absl::Status ObserveLabel(size_t file, const RowReader& row) {
    const size_t column = features_.size();
    const absl::string_view cell = row.cells()[indices_[file][column]];
    Example example;
    if (cell == "NA" && !regress() && !options_.inherited && !tables_.labels.Replaces(cell)) {
      if (first_na_.ok()) first_na_ = row.WithLocation(Invalid(kMissingLabel));
      KVTRAIN_TRY(tables_.labels.Read(cell, example));
    } else {
      KVTRAIN_TRY(ReadLabel(cell, MarkOf(file, column), tables_.labels, example));
    }
    if (regress()) {
      if (rules_ != kLiteralRules) number_formats_.Observe(file, column, cell, row);
      targets_.Add(example.target);
    }
    checks_.Observe(row, example.label);
    return absl::OkStatus();
  }

  absl::Status DecideLabels(Data& data) {
    if (!AreCodes(tables_.labels.classes())) KVTRAIN_TRY(first_na_);
    if (!options_.inherited) KVTRAIN_TRY(checks_.Report(tables_, data.notes));
    if (!tables_.labels.joined().empty()) data.notes.push_back(tables_.labels.joined());
    tables_.labels.Freeze({});
    if (!regress()) return absl::OkStatus();
    KVTRAIN_TRY(number_formats_.status(features_.size()));
    tables_.label_format = number_formats_.number_format(features_.size());
    tables_.target_bounds = FitTarget(targets_, rules_, data);
    return absl::OkStatus();
  }

  const DataOptions& options_;
  const ColumnRoles& roles_;
  const std::vector<Layout>& files_;
  const Schema* const inherited_;
  const int rules_;
  const Names features_;
  const std::vector<std::vector<DecimalMark>> marks_;

  std::vector<std::vector<size_t>> indices_;
  NumberFormatDetector number_formats_;
  ProgressCounter progress_;
  std::vector<ColumnProfile> profiles_;
  NumberProfile targets_;
  DataSanityChecks checks_;
  // The error for the first label "NA", which is returned unless the labels turn out to be codes.
  absl::Status first_na_;
  TabularDataset tables_;
};

}  // namespace

absl::StatusOr<TabularDataset> ScanTraining(const DataOptions& options, const ColumnRoles& roles,
                                            const std::vector<Layout>& files, Data& data) {
  KVTRAIN_ASSIGN(const DecimalMark given, ParseDecimalMark(options.decimal));
  std::vector<std::vector<DecimalMark>> marks;
  {
    TrainingScan first(options, roles, files, given, {});
    KVTRAIN_TRY(first.Read());
    if (!first.number_formats().found_decimal_comma()) return first.Decide(data);
    marks = first.number_formats().marks();
  }
  // The first pass read some decimal commas as thousands separators.
  TrainingScan second(options, roles, files, given, std::move(marks));
  KVTRAIN_TRY(second.Read());
  return second.Decide(data);
}

absl::Status ReadLabel(absl::string_view cell, DecimalMark mark, Labels& labels, Example& example) {
  // "None" is a usual name for a class.
  if (IsMissing(cell) && !absl::EqualsIgnoreCase(cell, "none") && !labels.Replaces(cell) &&
      !labels.HasClass(cell)) {
    return Invalid(cell.empty() ? "the label is missing" : kMissingLabel);
  }
  return labels.Read(cell, example, mark);
}

absl::StatusOr<std::vector<std::vector<size_t>>> ColumnIndicesIn(const std::vector<Layout>& files,
                                                                 Names features,
                                                                 const std::string& label) {
  features.push_back(label);
  std::vector<std::vector<size_t>> indices;
  for (const Layout& file : files) {
    KVTRAIN_ASSIGN(indices.emplace_back(), file.IndicesOf(features));
  }
  return indices;
}

}  // namespace kvtrain
