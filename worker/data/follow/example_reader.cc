#include "worker/data/follow/example_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "worker/data/follow/spool.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/load/column_roles.h"
#include "worker/data/load/training_scan.h"
#include "worker/data/tabular/find_layout.h"
#include "worker/data/tabular/record_checker.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {

absl::StatusOr<Layout> FindFollowedLayout(const std::string& path, const LayoutHints& hints,
                                          bool is_spooled) {
  if (!is_spooled) return FindLayout(path, hints);
  KVTRAIN_ASSIGN(Layout layout, FindLayout(spool::FirstLineOf(path), hints));
  layout.path = path;
  // A RowReader skips the header wherever it comes.
  layout.start = {};
  return layout;
}

absl::StatusOr<bool> ExampleReader::Next(Example& example) {
  const uint64_t before = prefix_.digest;
  KVTRAIN_ASSIGN(const bool found, Read(example));
  if (found) prefix_ = {prefix_.examples + 1, ShortHash(prefix_.digest), before};
  return found;
}

void ExampleReader::AddToDigest(absl::string_view text) {
  prefix_.digest = XXH3_64bits_withSeed(text.data(), text.size(), prefix_.digest);
}

class ExampleFormat::TableReader final : public ExampleReader {
 public:
  TableReader(const ExampleFormat& format, const Schema& schema, Layout layout)
      : format_(format), schema_(schema), layout_(std::move(layout)), labels_(format.labels_) {}

  absl::Status Start(const std::optional<std::vector<DecimalMark>>& marks) {
    if (layout_.names.empty()) return absl::OkStatus();
    Names wanted = schema_.names();
    wanted.push_back(schema_.label());
    KVTRAIN_ASSIGN(indices_, layout_.IndicesOf(wanted));
    KVTRAIN_ASSIGN(rows_, RowReader::Open(layout_));
    marks_ = marks ? *marks : ExpectedMarks();
    if (marks || format_.is_spooled_) return absl::OkStatus();
    checker_.emplace(schema_, /*files=*/1, format_.given_mark_,
                     format_.rules_.target ? std::optional(NumberFormat()) : std::nullopt);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<DecimalMark>> FinishCheck() override {
    if (!checker_) return marks_;
    KVTRAIN_ASSIGN(const std::vector<std::vector<DecimalMark>> marks, checker_->Finish());
    return marks.front();
  }

  Names ExtraColumns() const override {
    Names names = layout_.names;
    for (const size_t index : indices_) names[index].clear();
    for (const std::optional<size_t>& index : layout_.Find(format_.ignored_)) {
      if (index) names[*index].clear();
    }
    names.resize(layout_.own_columns());
    std::erase(names, "");
    return names;
  }

 private:
  // A line of standard input is read on its own, so its neighbours cannot show its marks.
  std::vector<DecimalMark> ExpectedMarks() const {
    std::vector<DecimalMark> marks = schema_.marks();
    marks.push_back(DecimalMark::kUnknown);
    const DecimalMark usual =
        layout_.dialect.delimiter == ';' ? DecimalMark::kUnknown : DecimalMark::kPoint;
    for (DecimalMark& mark : marks) {
      if (format_.given_mark_ != DecimalMark::kUnknown) mark = format_.given_mark_;
      if (mark == DecimalMark::kUnknown) mark = usual;
    }
    return marks;
  }

  absl::StatusOr<bool> Read(Example& example) override {
    while (rows_) {
      KVTRAIN_ASSIGN(const bool found, rows_->Next());
      if (!found) break;
      if (const absl::Status encoded = Encode(*rows_, example); !encoded.ok()) {
        KVTRAIN_TRY(rows_->Reject(encoded));
        continue;
      }
      for (const size_t index : indices_) AddToDigest(rows_->cells()[index]);
      format_.LimitExtremes(example);
      return true;
    }
    return false;
  }

  absl::Status Encode(const RowReader& row, Example& example) {
    KVTRAIN_TRY(ReadLabel(row.cells()[indices_.back()],
                          checker_ ? DecimalMark::kPoint : marks_.back(), labels_, example));
    return checker_ ? checker_->Check(/*file=*/0, row, indices_, example)
                    : schema_.Encode(row.cells(), indices_, marks_, example);
  }

  const ExampleFormat& format_;
  const Schema& schema_;
  const Layout layout_;
  Labels labels_;
  // These two are for the schema's columns, and then the label.
  std::vector<size_t> indices_;
  std::vector<DecimalMark> marks_;
  // Null for a file with no text.
  std::unique_ptr<RowReader> rows_;
  std::optional<RecordChecker> checker_;
};

class ExampleFormat::LibSvmReader final : public ExampleReader {
 public:
  LibSvmReader(const ExampleFormat& format, std::string path, LineReader lines,
               OnBadLine on_bad_line)
      : format_(format),
        path_(std::move(path)),
        lines_(std::move(lines)),
        on_bad_line_(std::move(on_bad_line)),
        labels_(format.labels_) {}

  absl::StatusOr<std::vector<DecimalMark>> FinishCheck() override {
    return std::vector<DecimalMark>();
  }

 private:
  absl::StatusOr<bool> Read(Example& example) override {
    for (;;) {
      const absl::StatusOr<std::optional<absl::string_view>> line = lines_.Next();
      if (!line.ok()) return WithLocation(line.status());
      if (!*line) return false;
      const absl::StatusOr<bool> found = ReadLibSvmLine(**line, labels_, example);
      if (!found.ok() && !on_bad_line_) return WithLocation(found.status());
      if (!found.ok()) on_bad_line_(lines_.line_number(), found.status());
      if (!found.value_or(false)) continue;
      AddToDigest(**line);
      if (format_.rules_.feature_scales) format_.rules_.feature_scales->Apply(example);
      example.remainders.clear();
      format_.LimitExtremes(example);
      return true;
    }
  }

  absl::Status WithLocation(const absl::Status& status) const {
    return Within(absl::StrCat(path_, ":", lines_.line_number()), status);
  }

  const ExampleFormat& format_;
  const std::string path_;
  LineReader lines_;
  const OnBadLine on_bad_line_;
  Labels labels_;
};

absl::StatusOr<ExampleFormat> ExampleFormat::Create(const FollowedSource& source,
                                                    Preprocessing rules) {
  const DataOptions& options = source.data;
  if (rules.target.has_value() != (options.task == "regress"))
    return Invalid("the checkpoint is for --task ", rules.target ? "regress" : "classify");
  if (!source.classes.empty() && source.classes != rules.classes)
    return Invalid("--classes differ from those of the checkpoint; choose a new --job-dir");
  ExampleFormat format;
  format.is_spooled_ = source.is_spooled;
  format.hints_.encoding = options.encoding;
  KVTRAIN_ASSIGN(format.labels_, Labels::Create(options.label_map,
                                                rules.target   ? Labels::Kind::kTargets
                                                : rules.schema ? Labels::Kind::kWholeNumbersOrText
                                                               : Labels::Kind::kWholeNumbers,
                                                rules.rules));
  KVTRAIN_TRY(format.labels_.Inherit(rules.classes));
  KVTRAIN_ASSIGN(format.given_mark_, ParseDecimalMark(options.decimal));
  if (const std::optional<Schema>& schema = rules.schema) {
    KVTRAIN_ASSIGN(
        ColumnRoles roles,
        ColumnRoles::Read(options, /*criteo=*/schema->file_columns() == CriteoColumns()));
    if (!options.label.empty() && Folded(roles.labels.front()) != Folded(schema->label()))
      return Invalid("the checkpoint is for --label ", Quoted(schema->label()));
    roles.labels = {schema->label()};
    KVTRAIN_ASSIGN(format.hints_, roles.Hints(options));
    format.hints_.expected_keys = schema->names();
    format.ignored_ = roles.ignored;
  }
  format.rules_ = std::move(rules);
  return format;
}

absl::StatusOr<std::unique_ptr<ExampleReader>> ExampleFormat::Check(const std::string& path,
                                                                    OnBadLine on_bad_line) const {
  return OpenReader(path, std::nullopt, std::move(on_bad_line));
}

absl::StatusOr<std::unique_ptr<ExampleReader>> ExampleFormat::Open(
    const std::string& path, std::vector<DecimalMark> marks) const {
  return OpenReader(path, std::move(marks), [](size_t, const absl::Status&) {});
}

absl::StatusOr<std::unique_ptr<ExampleReader>> ExampleFormat::OpenReader(
    const std::string& path, const std::optional<std::vector<DecimalMark>>& marks,
    OnBadLine on_bad_line) const {
  if (!is_spooled_) on_bad_line = nullptr;
  if (!rules_.schema) {
    absl::StatusOr<LineReader> lines = LineReader::Open(path, hints_.encoding);
    KVTRAIN_TRY(Within(path, lines.status()));
    return std::make_unique<LibSvmReader>(*this, path, *std::move(lines), std::move(on_bad_line));
  }
  KVTRAIN_ASSIGN(Layout layout, FindFollowedLayout(path, hints_, is_spooled_));
  layout.on_bad_line = std::move(on_bad_line);
  auto reader = std::make_unique<TableReader>(*this, *rules_.schema, std::move(layout));
  KVTRAIN_TRY(reader->Start(marks));
  return reader;
}

// The first files could not show these outliers. One of them would overflow the loss, and do so
// again after every restart.
void ExampleFormat::LimitExtremes(Example& example) const {
  constexpr double kMaxTargetDeviations = 50;
  constexpr float kMaxScaledValue = 1000;
  if (const std::optional<Scale>& target = rules_.target) {
    const double reach = kMaxTargetDeviations * target->deviation;
    example.target = std::clamp(example.target, target->mean - reach, target->mean + reach);
  }
  if (rules_.schema) return;
  for (Feature& feature : example.features)
    feature.value = std::clamp(feature.value, -kMaxScaledValue, kMaxScaledValue);
}

}  // namespace kvtrain
