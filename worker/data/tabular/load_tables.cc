#include "worker/data/tabular/load_tables.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "worker/data/formats/cells.h"
#include "worker/data/formats/files.h"
#include "worker/data/tabular/column_profile.h"
#include "worker/data/tabular/doubts.h"
#include "worker/data/tabular/table_source.h"

namespace kvtrain {
namespace {

// Bounds the shuffling buffer of a wide table, or one of long texts.
constexpr double kMostBufferFeatures = 1 << 21;

// The flags that name columns.
struct Roles {
  static absl::StatusOr<Roles> Read(const DataOptions& options, bool criteo) {
    Roles roles;
    KVTRAIN_ASSIGN(roles.file_columns, ParseNames("--columns", options.columns));
    KVTRAIN_ASSIGN(roles.text, ParseNames("--text", options.text));
    KVTRAIN_ASSIGN(roles.ignored, ParseNames("--ignore", options.ignore));
    if (options.numeric) {
      KVTRAIN_ASSIGN(roles.numeric, ParseNames("--numeric", *options.numeric));
    }
    if (criteo && roles.file_columns.empty()) {
      roles.file_columns = CriteoColumns();
      if (!roles.numeric) roles.numeric = Names(&CriteoColumns()[1], &CriteoColumns()[14]);
    }
    roles.labels = options.label.empty() ? Names{"label", "target", "class"}
                                         : Names{NormalName(options.label)};
    const Names numeric = roles.numeric.value_or(Names());
    if (const auto both = absl::c_find_first_of(numeric, roles.text);
        both != numeric.end() && options.numeric) {
      return Invalid("column ", Quoted(*both), " is in both --numeric and --text");
    }
    return roles;
  }

  // Leaves one label.
  absl::Status Settle(const Layout& layout) {
    const auto found = absl::c_find_first_of(labels, layout.names);
    labels = {found == labels.end() ? labels.front() : *found};
    for (const Names& named : {labels, text, ignored, numeric.value_or(Names())})
      KVTRAIN_TRY(layout.Places(named).status());
    return absl::OkStatus();
  }

  // In order of name, so that the order of a file's columns plays no part.
  Names FeaturesOf(const Layout& layout) const {
    std::set<std::string> features(layout.names.begin(), layout.names.end());
    for (const Names& others : {labels, ignored, Names{""}}) {
      for (const std::string& name : others) features.erase(name);
    }
    return {features.begin(), features.end()};
  }

  ColumnProfile::Declared KindOf(const std::string& name) const {
    using Declared = ColumnProfile::Declared;
    if (absl::c_linear_search(text, name)) return Declared::kText;
    if (!numeric) return Declared::kNothing;
    return absl::c_linear_search(*numeric, name) ? Declared::kNumeric : Declared::kText;
  }

  Names file_columns;
  // At first, all names that the label may have.
  Names labels;
  std::optional<Names> numeric;
  Names text;
  Names ignored;
};

absl::StatusOr<LayoutHints> HintsFor(const DataOptions& options, const Roles& roles) {
  LayoutHints hints{
      .remedy = "see --label, --delimiter and --format, or for a file without a header --columns"};
  KVTRAIN_ASSIGN(hints.delimiter, ParseDelimiter(options.delimiter));
  if (roles.file_columns.empty()) {
    for (const std::string& label : roles.labels) hints.header_has.push_back({label});
  } else {
    hints.header_has = hints.without_header = {roles.file_columns};
  }
  return hints;
}

absl::Status ReadLabel(absl::string_view cell, Labels& labels, Example& example) {
  // "None" is a usual name for a class.
  if (IsMissing(cell) && !absl::EqualsIgnoreCase(cell, "none") && !labels.Replaces(cell)) {
    return Invalid("the label is missing",
                   cell.empty() ? "" : "; if that is a class, rename it with --label-map");
  }
  return labels.Read(cell, example);
}

// For each file, where the features are, and then the label.
absl::StatusOr<std::vector<std::vector<size_t>>> PlacesIn(const std::vector<Layout>& files,
                                                          Names features,
                                                          const std::string& label) {
  features.push_back(label);
  std::vector<std::vector<size_t>> places;
  for (const Layout& file : files) {
    KVTRAIN_ASSIGN(places.emplace_back(), file.Places(features));
  }
  return places;
}

// Gives each of the schema's columns the role that it had.
absl::Status InheritRoles(const Schema& schema, const Names& features, Roles& roles) {
  const Names earlier = schema.names();
  Names unshared;
  absl::c_set_symmetric_difference(earlier, features, std::back_inserter(unshared));
  if (!unshared.empty()) {
    return Invalid("column ", Quoted(unshared[0]),
                   absl::c_linear_search(features, unshared[0])
                       ? " is not one of the checkpoint's; name it in --ignore"
                       : " is one of the checkpoint's, and the training data must have it");
  }
  roles.text.clear();
  roles.numeric.emplace();
  for (const Column& column : schema.columns()) {
    if (column.is_numeric()) roles.numeric->push_back(column.name);
  }
  return absl::OkStatus();
}

// Decides each column's kind, and finds the classes.
absl::StatusOr<LabelledCorpus> SurveyTraining(const DataOptions& options, Roles& roles,
                                              Data& data) {
  KVTRAIN_ASSIGN(const LayoutHints hints, HintsFor(options, roles));
  KVTRAIN_ASSIGN(std::vector<Layout> files, FindLayouts(options.train, hints, data.notes));
  KVTRAIN_TRY(roles.Settle(files.front()));
  const Names features = roles.FeaturesOf(files.front());
  if (features.empty())
    return Invalid(files.front().path,
                   ": it has no column but the label; if that is wrong, pass --delimiter");
  for (const Layout& file : files)
    KVTRAIN_TRY(files.front().Places(roles.FeaturesOf(file)).status());
  if (absl::c_linear_search(files.front().names, ""))
    data.notes.emplace_back("a column that has no name is ignored");
  KVTRAIN_ASSIGN(const auto places, PlacesIn(files, features, roles.labels.front()));

  const Schema* const inherited =
      options.inherited && options.inherited->schema ? &*options.inherited->schema : nullptr;
  if (inherited != nullptr) KVTRAIN_TRY(InheritRoles(*inherited, features, roles));

  const bool regress = options.task == "regress";
  LabelledCorpus tables;
  KVTRAIN_ASSIGN(tables.labels,
                 Labels::Create(options.label_map, regress ? Labels::Kind::kTargets
                                                           : Labels::Kind::kWholeNumbersOrText));
  if (options.inherited) KVTRAIN_TRY(tables.labels.Inherit(options.inherited->classes));
  std::vector<ColumnProfile> profiles;
  for (const std::string& name : features) profiles.emplace_back(name, roles.KindOf(name));
  Moments targets;
  Doubts doubts;
  ProgressCounter progress(options.on_progress);
  const auto observe = [&](size_t file, const RowReader& row) {
    progress.Add();
    for (size_t i = 0; i < profiles.size(); ++i)
      profiles[i].Observe(row.cells()[places[file][i]], row);
    Example example;
    KVTRAIN_TRY(ReadLabel(row.cells()[places[file].back()], tables.labels, example));
    targets.Add(example.target);
    doubts.Observe(row, example.label);
    return absl::OkStatus();
  };
  KVTRAIN_ASSIGN(tables.corpus, Corpus::Read(std::move(files), options.corpus, observe));
  if (tables.corpus.records() == 0) return Invalid(options.train, ": there are no examples in it");
  if (!options.inherited) KVTRAIN_TRY(doubts.Report(tables, data.notes));
  tables.labels.Freeze({});
  if (regress) data.target = targets.scale();

  std::vector<Column> columns;
  for (const ColumnProfile& profile : profiles) {
    KVTRAIN_ASSIGN(Column column, profile.Decide());
    if (inherited != nullptr) column = inherited->columns()[columns.size()];
    data.notes.push_back(
        absl::StrFormat("column %-20s %s", Quoted(column.name), profile.Describe(column)));
    columns.push_back(column);
    tables.features_each += profile.Features(column);
  }
  data.notes.push_back(absl::StrFormat("column %-20s the label", Quoted(roles.labels.front())));
  tables.schema = Schema(std::move(columns), roles.labels.front(), roles.file_columns);
  return tables;
}

// Checks that every record fits the training data's columns and classes.
absl::StatusOr<LabelledCorpus> SurveyValidation(const DataOptions& options, const Roles& roles,
                                                const LabelledCorpus& training, Data& data) {
  KVTRAIN_ASSIGN(const LayoutHints hints, HintsFor(options, roles));
  KVTRAIN_ASSIGN(std::vector<Layout> files, FindLayouts(options.valid, hints, data.notes));
  LabelledCorpus tables{.schema = training.schema,
                        .labels = training.labels,
                        .features_each = training.features_each};
  KVTRAIN_ASSIGN(const auto places, PlacesIn(files, tables.schema.names(), tables.schema.label()));
  Example example;
  ProgressCounter progress(options.on_progress);
  const auto check = [&](size_t file, const RowReader& row) {
    progress.Add();
    KVTRAIN_TRY(ReadLabel(row.cells()[places[file].back()], tables.labels, example));
    return tables.schema.Encode(row.cells(), places[file], example);
  };
  KVTRAIN_ASSIGN(tables.corpus, Corpus::Read(std::move(files), options.corpus, check));
  if (tables.corpus.records() == 0) return Invalid(options.valid, ": there are no examples in it");
  return tables;
}

// Gives a stream, or nothing if `held` has taken all the examples. It does if the whole corpus fits
// the buffer or, with `by_side`, if this side does.
absl::StatusOr<std::shared_ptr<const Source>> StreamOrHold(
    const DataOptions& options, const std::shared_ptr<const LabelledCorpus>& tables,
    const Holdout& side, Dataset& held, bool by_side = false) {
  held = tables->Form();
  const size_t buffer_records =
      std::clamp<size_t>(static_cast<size_t>(kMostBufferFeatures / tables->features_each), 1,
                         options.most_buffer_records);
  std::shared_ptr<const Source> stream = StreamTables(tables, side, buffer_records);
  if (stream->size() == 0) {
    return Invalid("--valid-fraction ", options.valid_fraction, " of ", tables->corpus.records(),
                   " examples leaves one side empty");
  }
  if ((by_side ? stream->size() : tables->corpus.records()) > buffer_records) return stream;
  // A side's examples may lie far apart, so each is progress.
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
  KVTRAIN_ASSIGN(Roles roles, Roles::Read(options, criteo));
  Data data;
  KVTRAIN_ASSIGN(LabelledCorpus surveyed, SurveyTraining(options, roles, data));
  const auto training = std::make_shared<const LabelledCorpus>(std::move(surveyed));
  data.schema = training->schema;
  data.classes = training->labels.classes();

  double fraction = options.valid_fraction;
  if (options.hold_out && fraction == 0 && options.valid.empty()) {
    const uint64_t records = training->corpus.records();
    fraction = static_cast<double>(HeldOutCount(records)) / static_cast<double>(records);
    data.held_out = fraction > 0;
  }
  KVTRAIN_ASSIGN(
      data.train_stream,
      StreamOrHold(options, training, {fraction, options.seed, /*held_side=*/false}, data.train));
  if (fraction > 0) {
    KVTRAIN_ASSIGN(data.valid_stream,
                   StreamOrHold(options, training, {fraction, options.seed, /*held_side=*/true},
                                data.valid, /*by_side=*/data.held_out));
  } else if (!options.valid.empty()) {
    KVTRAIN_ASSIGN(surveyed, SurveyValidation(options, roles, *training, data));
    KVTRAIN_ASSIGN(
        data.valid_stream,
        StreamOrHold(options, std::make_shared<const LabelledCorpus>(std::move(surveyed)), {},
                     data.valid));
  }
  return data;
}

}  // namespace kvtrain
