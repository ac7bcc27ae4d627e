#include "worker/data/follow/first_files.h"

#include <chrono>
#include <span>
#include <tuple>
#include <vector>

#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "worker/data/follow/example_reader.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/load/load.h"
#include "worker/data/load/training_scan.h"

namespace kvtrain {
namespace {

// With fewer examples, the run waits a little for more.
constexpr uint64_t kFewFirstExamples = 256;
constexpr Duration kWaitForMore = std::chrono::seconds(2);
// A longer backlog adds little to the scales, and would hold the start up.
constexpr uint64_t kManyFirstExamples = 100'000;
constexpr size_t kManyFirstFiles = 100;

struct FittedRules {
  Data data;
  uint64_t examples = 0;
};

class RuleFitter {
 public:
  explicit RuleFitter(const FollowedSource& source) : source_(source), options_(source.data) {
    if (!source.classes.empty()) options_.inherited = Preprocessing{.classes = source.classes};
    if (!source.is_spooled) return;
    on_bad_line_ = [this](size_t /*line*/, const absl::Status& cause) { bad_line_.Update(cause); };
  }

  // Finds the format and, for tables, the layouts.
  absl::Status Open(std::span<const std::string> paths) {
    paths_ = paths;
    options_.train = paths.front();
    absl::StatusOr<std::string> format =
        FormatOf(source_.is_spooled ? spool::FirstLineOf(paths.front()).native() : paths.front(),
                 options_, "");
    // The first line may be a comment of LibSVM.
    if (!format.ok() && source_.is_spooled) format = FormatOf(paths.front(), options_, "");
    KVTRAIN_TRY(format.status());
    if (*format == "idx") return Invalid(paths.front(), ": --follow cannot read IDX images");
    if (*format == "libsvm") return absl::OkStatus();
    KVTRAIN_ASSIGN(roles_, ColumnRoles::Read(options_, /*criteo=*/*format == "criteo"));
    KVTRAIN_ASSIGN(const LayoutHints hints, roles_.Hints(options_));
    for (const std::string& path : paths) {
      KVTRAIN_ASSIGN(layouts_.emplace_back(), FindFollowedLayout(path, hints, source_.is_spooled));
      layouts_.back().on_bad_line = on_bad_line_;
    }
    KVTRAIN_TRY(roles_.Resolve(layouts_.front()));
    if (!roles_.FeaturesOf(layouts_.front()).empty()) return absl::OkStatus();
    return Invalid(paths.front(),
                   ": it has no column but the label; if that is wrong, pass --delimiter");
  }

  absl::StatusOr<FittedRules> Fit() {
    absl::StatusOr<FittedRules> fitted = layouts_.empty() ? FitLibSvm() : FitTables();
    // Skipped lines are the likely reason why there are no examples.
    if (!fitted.ok() && !bad_line_.ok()) return bad_line_;
    return fitted;
  }

 private:
  absl::StatusOr<FittedRules> FitTables() {
    FittedRules fitted;
    KVTRAIN_ASSIGN(const TabularDataset tables,
                   ScanTraining(options_, roles_, layouts_, fitted.data));
    fitted.data.schema = tables.schema;
    fitted.data.classes = tables.labels.classes();
    fitted.examples = tables.record_index.records();
    return fitted;
  }

  absl::StatusOr<FittedRules> FitLibSvm() {
    const bool regress = options_.task == "regress";
    KVTRAIN_ASSIGN(Labels labels,
                   Labels::Create(options_.label_map,
                                  regress ? Labels::Kind::kTargets : Labels::Kind::kWholeNumbers));
    if (options_.inherited) KVTRAIN_TRY(labels.Inherit(options_.inherited->classes));
    FittedRules fitted;
    Dataset sample;
    for (const std::string& path : paths_) {
      absl::StatusOr<LineReader> lines = LineReader::Open(path, options_.encoding);
      KVTRAIN_TRY(Within(path, lines.status()));
      const absl::Status read = ReadSample(*lines, labels, sample, fitted.examples);
      KVTRAIN_TRY(Within(absl::StrCat(path, ":", lines->line_number()), read));
    }
    if (fitted.examples == 0) return Invalid(options_.train, ": there are no examples in it");
    labels.Freeze({});
    Data& data = fitted.data;
    data.classes = labels.classes();
    data.feature_scales = FeatureScales::Fit(sample, options_.on_progress);
    if (std::string note = data.feature_scales->Describe(); !note.empty())
      data.notes.push_back(std::move(note));
    if (!regress) return fitted;
    NumberProfile targets;
    for (const double target : sample.targets) targets.Add(target);
    data.target = targets.AsTarget().scale;
    return fitted;
  }

  // Reads every label, and keeps the first examples.
  absl::Status ReadSample(LineReader& lines, Labels& labels, Dataset& sample, uint64_t& examples) {
    ProgressCounter progress(options_.on_progress);
    for (Example example;; progress.Add()) {
      KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, lines.Next());
      if (!line) return absl::OkStatus();
      const absl::StatusOr<bool> found = ReadLibSvmLine(*line, labels, example);
      if (!found.ok() && !on_bad_line_) return found.status();
      if (!found.ok()) on_bad_line_(lines.line_number(), found.status());
      if (found.value_or(false) && ++examples <= kManyFirstExamples) sample.Append(example);
    }
  }

  const FollowedSource& source_;
  DataOptions options_;
  OnBadLine on_bad_line_;
  absl::Status bad_line_;
  std::span<const std::string> paths_;
  ColumnRoles roles_;
  std::vector<Layout> layouts_;
};

// Files agree if this is the same. A few lines of standard input say too little of their columns.
std::string KindOfColumns(const Data& data, bool is_spooled) {
  std::string kind;
  if (!data.schema) return kind;
  for (const Column& column : data.schema->columns())
    absl::StrAppend(&kind, column.name, column.is_numeric() && !is_spooled ? "\n1" : "\n0");
  return kind;
}

}  // namespace

absl::StatusOr<std::optional<Data>> FirstFiles::Poll(Duration wait) {
  KVTRAIN_TRY(arrivals_.Look(wait));
  const Group* best = BestGroup();
  while (best == nullptr ||
         (best->examples < kManyFirstExamples && best->files.size() < kManyFirstFiles)) {
    const std::optional<ArrivedFile> file = arrivals_.Take();
    if (!file) break;
    KVTRAIN_TRY(Add(*file));
    best = BestGroup();
  }
  if (best != nullptr) {
    if (!could_start_since_) could_start_since_ = Clock::now();
    if (best->examples < kFewFirstExamples && !arrivals_.has_ended() &&
        Clock::now() - *could_start_since_ < kWaitForMore) {
      return std::nullopt;
    }
    if (std::optional<Data> data = FitGroup(*best)) return data;
    std::erase_if(groups_, [best](const auto& group) { return &group.second == best; });
  }
  if (arrivals_.has_ended()) return Invalid("standard input: ", WhyItCannotStart());
  if (!groups_.empty() && !std::exchange(has_explained_, true))
    source_.on_warning(WhyItCannotStart() + "; waiting for another, unless --classes names them");
  return std::nullopt;
}

absl::Status FirstFiles::Add(const ArrivedFile& file) {
  RuleFitter fitter(source_);
  const absl::Status opened = fitter.Open({&file.path, 1});
  // The rest of standard input has the same header.
  if (arrivals_.spool() != nullptr && arrivals_.spool()->IsOwn(file.path) &&
      absl::IsInvalidArgument(opened)) {
    return Invalid(absl::StrReplaceAll(opened.message(),
                                       {{spool::FirstLineOf(file.path).native(), "standard input"},
                                        {file.path, "standard input"}}));
  }
  absl::StatusOr<FittedRules> fitted = opened.ok() ? fitter.Fit() : opened;
  if (!fitted.ok()) {
    last_error_ = Invalid(absl::StrReplaceAll(fitted.status().message(), {{file.path + ": ", ""}}));
    if (!absl::IsInvalidArgument(fitted.status())) arrivals_.watch().Repeat(file, kWaitForMore);
    if (source_.is_spooled) return absl::OkStatus();
    source_.on_warning(
        absl::StrCat(fitted.status().message(), "; the file is set aside until it changes"));
    return absl::OkStatus();
  }
  Group& group = groups_[KindOfColumns(fitted->data, source_.is_spooled)];
  group.examples += fitted->examples - std::exchange(group.files[file.path], fitted->examples);
  group.classes.insert(fitted->data.classes.begin(), fitted->data.classes.end());
  group.last = std::move(fitted->data);
  return absl::OkStatus();
}

const FirstFiles::Group* FirstFiles::BestGroup() const {
  const auto size = [](const Group& group) {
    return std::tuple(group.files.size(), group.examples);
  };
  const Group* best = nullptr;
  for (const auto& [kind, group] : groups_) {
    if (group.classes.size() != 1 && (best == nullptr || size(group) > size(*best))) best = &group;
  }
  return best;
}

// Files that are good alone may still contradict each other, as in their currencies, or have been
// removed since. Then the last one decides, if it can.
std::optional<Data> FirstFiles::FitGroup(const Group& group) {
  FittedRules rules{group.last, group.examples};
  if (group.files.size() > 1) {
    std::vector<std::string> paths;
    paths.reserve(group.files.size());
    for (const auto& [path, examples] : group.files) paths.push_back(path);
    RuleFitter fitter(source_);
    const absl::Status opened = fitter.Open(paths);
    absl::StatusOr<FittedRules> fitted = opened.ok() ? fitter.Fit() : opened;
    if (fitted.ok()) rules = *std::move(fitted);
  }
  if (rules.data.classes.size() == 1) return std::nullopt;
  if (rules.examples < kFewFirstExamples) {
    rules.data.notes.push_back(
        absl::StrCat("only ", rules.examples, " examples fix these rules for the whole run"));
  }
  return std::move(rules.data);
}

std::string FirstFiles::WhyItCannotStart() const {
  if (groups_.empty())
    return last_error_.ok() ? "there are no examples in it" : std::string(last_error_.message());
  return "every example has the label " + Quoted(*groups_.begin()->second.classes.begin());
}

}  // namespace kvtrain
