#include "worker/data/load/training_scan.h"

#include <xxhash.h>

#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "kernels/random.h"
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
class TrainingScan final : public RecordObserver {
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
        given_(given),
        marks_(std::move(marks)),
        progress_(options.on_progress),
        seen_(NothingSeen()) {}

  absl::Status Read() {
    KVTRAIN_ASSIGN(columns_,
                   RecordColumns::In(files_, features_, roles_.labels.front(), roles_.extra));
    KVTRAIN_ASSIGN(first_labels_, Labels::Create(options_.label_map,
                                                 regress() ? Labels::Kind::kTargets
                                                           : Labels::Kind::kWholeNumbersOrText,
                                                 rules_));
    if (options_.inherited) KVTRAIN_TRY(first_labels_.Inherit(options_.inherited->classes));
    seen_.labels = first_labels_;
    KVTRAIN_ASSIGN(
        tables_.record_index,
        RunFirstPass(files_, AllIndices(columns_), options_.index_limits, options_.readers, *this));
    seen_.number_formats.Finish();
    if (tables_.record_index.records() > 0) return absl::OkStatus();
    if (options_.valid_after.empty())
      return Invalid(options_.train, ": there are no examples in it");
    return Invalid("--valid-after ", options_.valid_after, " leaves no examples to train on");
  }

  const NumberFormatDetector& number_formats() const { return seen_.number_formats; }

  absl::StatusOr<TabularDataset> Decide(Data& data) {
    KVTRAIN_TRY(DecideLabels(data));
    std::vector<Column> columns;
    std::vector<double> distinct;
    data.records = seen_.records;
    data.fingerprint = tables_.record_index.records();
    for (size_t i = 0; i < features_.size(); ++i) {
      const ColumnProfile& profile = seen_.profiles[i];
      KVTRAIN_ASSIGN(Column column, profile.Decide());
      if (column.is_numeric()) {
        KVTRAIN_TRY(number_formats().status(i));
        column.number_format = number_formats().number_format(i);
      }
      if (inherited_ != nullptr) column = inherited_->columns()[i];
      data.column_notes.push_back(profile.Describe(column));
      AddNote(column.name, data.column_notes.back(), data);
      data.fingerprint = RandomBits(data.fingerprint, profile.Fingerprint());
      tables_.features_each += profile.Features(column);
      distinct.push_back(profile.Distinct());
      columns.push_back(std::move(column));
    }
    AddNote(roles_.labels.front(), "the label", data);
    KVTRAIN_TRY(DecideWeights(data));
    Schema& schema = tables_.schema.emplace(std::move(columns), roles_.labels.front(),
                                            roles_.file_columns, rules_);
    if (inherited_ != nullptr) {
      schema.set_crosses(inherited_->crosses());
    } else {
      schema.ChooseCrosses(distinct, tables_.record_index.records());
    }
    tables_.marks = number_formats().marks();
    return std::move(tables_);
  }

  absl::Status Observe(size_t file, const RowReader& row) override {
    progress_.Add();
    for (size_t column = 0; column < features_.size(); ++column) ObserveCell(file, column, row);
    seen_.records.Add(HashOfRecord(file, row));
    if (inherited_ != nullptr) KVTRAIN_TRY(CheckInheritedTimes(file, row));
    if (columns_[file].weight) {
      KVTRAIN_ASSIGN(const double weight,
                     columns_[file].WeightIn(row.cells(), MarkOf(file, features_.size())));
      seen_.weights.Add(weight);
    }
    return ObserveLabel(file, row);
  }

  nlohmann::json TakeState() override {
    const Seen seen = std::exchange(seen_, NothingSeen());
    auto profiles = nlohmann::json::array();
    for (const ColumnProfile& profile : seen.profiles) profiles.push_back(profile.State());
    return {{"number_formats", seen.number_formats.State()},
            {"profiles", std::move(profiles)},
            {"labels", seen.labels.State()},
            {"targets", seen.targets.State()},
            {"weights", seen.weights.State()},
            {"checks", seen.checks.State()},
            {"records", seen.records.hashes()},
            {"has_na", !seen.first_na.ok()}};
  }

  absl::Status Merge(const nlohmann::json& state, size_t first_file, size_t lines_before) override {
    seen_.number_formats.Merge(state.at("number_formats"), files_);
    for (size_t i = 0; i < features_.size(); ++i)
      seen_.profiles[i].Merge(state.at("profiles").at(i));
    seen_.targets.Merge(state.at("targets"));
    seen_.weights.Merge(state.at("weights"));
    seen_.checks.Merge(state.at("checks"), first_file, lines_before);
    seen_.records.Merge(state.at("records").get<std::vector<uint64_t>>());
    if (state.at("has_na").get<bool>()) seen_.first_na = Invalid(kMissingLabel);
    return seen_.labels.Merge(state.at("labels"));
  }

 private:
  // What the records have shown.
  struct Seen {
    NumberFormatDetector number_formats;
    std::vector<ColumnProfile> profiles;
    Labels labels;
    NumberProfile targets;
    NumberProfile weights;
    DataSanityChecks checks;
    RecordSample records;
    // The error for the first label "NA", which is returned unless the labels turn out to be codes.
    absl::Status first_na;
  };

  bool regress() const { return options_.task == "regress"; }

  static void AddNote(const std::string& column, const std::string& note, Data& data) {
    data.notes.push_back(absl::StrFormat("column %-20s %s", Quoted(column), note));
  }

  Seen NothingSeen() const {
    std::vector<NumberFormatDetector::ColumnInfo> infos;
    std::vector<ColumnProfile> profiles;
    const std::vector<uint64_t> seeds = SeedsOf(features_, rules_);
    for (size_t i = 0; i < features_.size(); ++i) {
      infos.push_back(
          {features_[i],
           inherited_ != nullptr ? inherited_->columns()[i].number_format : NumberFormat(),
           options_.numeric.has_value()});
      profiles.emplace_back(features_[i], seeds[i], roles_.KindOf(features_[i]), features_.size());
    }
    infos.push_back({roles_.labels.front()});
    return {NumberFormatDetector(std::move(infos), files_.size(), given_), std::move(profiles),
            first_labels_};
  }

  DecimalMark MarkOf(size_t file, size_t column) const {
    // A column whose mark was not found is an error later, if it holds numbers.
    const bool comma = !marks_.empty() && marks_[file][column] == DecimalMark::kComma;
    return comma ? DecimalMark::kComma : DecimalMark::kPoint;
  }

  void ObserveCell(size_t file, size_t column, const RowReader& row) {
    const absl::string_view cell = row.cells()[columns_[file].indices[column]];
    ColumnProfile& profile = seen_.profiles[column];
    if (IsMissing(cell)) return profile.ObserveMissing(cell);
    std::optional<double> number;
    if (profile.takes_numbers()) {
      number = rules_ == kLiteralRules
                   ? ParseNumber(cell)
                   : seen_.number_formats.Observe(file, column, cell, row.place())
                         .With(MarkOf(file, column));
    }
    profile.Observe(cell, number, row.place());
  }

  // Of the features and the label.
  uint64_t HashOfRecord(size_t file, const RowReader& row) const {
    const auto hash_of = [&](size_t index, size_t column) {
      const absl::string_view cell = row.cells()[index];
      return XXH3_64bits_withSeed(cell.data(), cell.size(), column);
    };
    uint64_t sum = hash_of(columns_[file].label(), features_.size());
    for (size_t i = 0; i < features_.size(); ++i) sum += hash_of(columns_[file].indices[i], i);
    return Scramble(sum);
  }

  absl::Status CheckInheritedTimes(size_t file, const RowReader& row) const {
    for (size_t i = 0; i < features_.size(); ++i) {
      const Column& column = inherited_->columns()[i];
      const absl::string_view cell = row.cells()[columns_[file].indices[i]];
      if (column.kind == Column::Kind::kTime && !IsMissing(cell))
        KVTRAIN_TRY(column.TimeOf(cell).status());
    }
    return absl::OkStatus();
  }

  absl::Status ObserveLabel(size_t file, const RowReader& row) {
    const size_t column = features_.size();
    const absl::string_view cell = row.cells()[columns_[file].label()];
    Example example;
    if (cell == "NA" && !regress() && !options_.inherited && !seen_.labels.Replaces(cell)) {
      if (seen_.first_na.ok()) seen_.first_na = row.WithLocation(Invalid(kMissingLabel));
      KVTRAIN_TRY(seen_.labels.Read(cell, example));
    } else {
      KVTRAIN_TRY(ReadLabel(cell, MarkOf(file, column), seen_.labels, example));
    }
    if (regress()) {
      if (rules_ != kLiteralRules) seen_.number_formats.Observe(file, column, cell, row.place());
      seen_.targets.Add(example.target);
    }
    seen_.checks.Observe(file, row, example.label);
    return absl::OkStatus();
  }

  absl::Status DecideLabels(Data& data) {
    Labels& labels = tables_.labels = std::move(seen_.labels);
    if (!AreCodes(labels.classes())) KVTRAIN_TRY(seen_.first_na);
    if (!options_.inherited) KVTRAIN_TRY(seen_.checks.Report(files_, labels.classes(), data.notes));
    if (!labels.joined().empty()) data.notes.push_back(labels.joined());
    labels.Freeze({});
    if (!regress()) return absl::OkStatus();
    KVTRAIN_TRY(number_formats().status(features_.size()));
    tables_.label_format = number_formats().number_format(features_.size());
    tables_.target_bounds = FitTarget(seen_.targets, rules_, data);
    return absl::OkStatus();
  }

  absl::Status DecideWeights(Data& data) {
    tables_.extra = roles_.extra;
    if (roles_.extra.weight.empty()) return absl::OkStatus();
    tables_.mean_weight = seen_.weights.Mean();
    AddNote(roles_.extra.weight, absl::StrFormat("the weights: mean %.4g", tables_.mean_weight),
            data);
    return tables_.mean_weight > 0 ? absl::OkStatus() : Invalid("--weight: all weights are zero");
  }

  const DataOptions& options_;
  const ColumnRoles& roles_;
  const std::vector<Layout>& files_;
  const Schema* const inherited_;
  const int rules_;
  const Names features_;
  const DecimalMark given_;
  const std::vector<std::vector<DecimalMark>> marks_;

  std::vector<RecordColumns> columns_;
  ProgressCounter progress_;
  // Before any has been read.
  Labels first_labels_;
  Seen seen_;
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

}  // namespace kvtrain
