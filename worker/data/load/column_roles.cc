#include "worker/data/load/column_roles.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

absl::Status SpellAsIn(const Layout& layout, Names& names) {
  KVTRAIN_ASSIGN(const std::vector<size_t> indices, layout.IndicesOf(names));
  for (size_t i = 0; i < names.size(); ++i) names[i] = layout.names[indices[i]];
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ColumnRoles> ColumnRoles::Read(const DataOptions& options, bool criteo) {
  ColumnRoles roles;
  KVTRAIN_ASSIGN(roles.file_columns, ParseNames("--columns", options.columns));
  KVTRAIN_ASSIGN(roles.text, ParseNames("--text", options.text));
  KVTRAIN_ASSIGN(roles.ignored, ParseNames("--ignore", options.ignore));
  if (options.numeric) {
    KVTRAIN_ASSIGN(roles.numeric, ParseNames("--numeric", *options.numeric));
  }
  roles.extra = {NormalName(options.weight), NormalName(options.group)};
  if (criteo && roles.file_columns.empty()) {
    roles.file_columns = CriteoColumns();
    if (!roles.numeric) roles.numeric = Names(&CriteoColumns()[1], &CriteoColumns()[14]);
  }
  roles.labels =
      options.label.empty() ? Names{"label", "target", "class"} : Names{NormalName(options.label)};
  const Names numeric = roles.numeric.value_or(Names());
  if (const auto both = absl::c_find_first_of(numeric, roles.text);
      both != numeric.end() && options.numeric) {
    return Invalid("column ", Quoted(*both), " is in both --numeric and --text");
  }
  return roles;
}

absl::StatusOr<LayoutHints> ColumnRoles::Hints(const DataOptions& options) const {
  LayoutHints hints{
      .remedy = "see --label, --delimiter and --format, or for a file without a header --columns",
      .encoding = options.encoding,
      .on_progress = options.on_progress};
  KVTRAIN_ASSIGN(hints.delimiter, ParseDelimiter(options.delimiter));
  if (file_columns.empty()) {
    for (const std::string& label : labels) hints.header_has.push_back({label});
  } else {
    hints.header_has = hints.without_header = {file_columns};
  }
  return hints;
}

absl::Status ColumnRoles::Resolve(const Layout& layout) {
  const auto found = absl::c_find_if(labels, [&](const std::string& label) {
    return layout.Find({&label, 1}).front().has_value();
  });
  labels = {found == labels.end() ? labels.front() : *found};
  for (Names* named : {&labels, &text, &ignored}) KVTRAIN_TRY(SpellAsIn(layout, *named));
  if (Folded(extra.weight) == Folded(labels.front()))
    return Invalid("--weight cannot be the label");
  return numeric ? SpellAsIn(layout, *numeric) : absl::OkStatus();
}

absl::Status ColumnRoles::Inherit(const Schema& schema, const Layout& layout) {
  // The schema, and not the path, says which partitions are features.
  Layout features{.names = FeaturesOf(layout)};
  std::set<std::string> others(features.names.begin(), features.names.end());
  for (const std::string& name : std::span(layout.names).subspan(layout.own_columns()))
    others.erase(name);
  absl::c_copy(layout.outer_partitions, std::back_inserter(features.names));
  const std::vector<std::optional<size_t>> indices = features.Find(schema.names());
  for (const std::optional<size_t>& index : indices) {
    if (index) others.erase(features.names[*index]);
  }
  if (!others.empty()) {
    return Invalid("column ", Quoted(*others.begin()),
                   " is not one of the checkpoint's; name it in --ignore");
  }
  text.clear();
  Names& numbers = numeric.emplace();
  for (size_t i = 0; i < indices.size(); ++i) {
    const Column& column = schema.columns()[i];
    if (!indices[i]) {
      return Invalid("column ", Quoted(column.name),
                     " is one of the checkpoint's, and the training data must have it");
    }
    if (column.is_numeric()) numbers.push_back(column.name);
  }
  return absl::OkStatus();
}

Names ColumnRoles::FeaturesOf(const Layout& layout) const {
  Names names = layout.names;
  for (const Names& others : {labels, ignored, layout.outer_partitions, Names{extra.weight}}) {
    for (const std::optional<size_t>& index : layout.Find(others)) {
      if (index) names[*index].clear();
    }
  }
  std::erase(names, "");
  std::set<std::pair<std::string, std::string>> sorted;
  for (const std::string& name : names) sorted.emplace(Folded(name), name);
  absl::c_transform(sorted, names.begin(), [](const auto& entry) { return entry.second; });
  return names;
}

ColumnProfile::Declared ColumnRoles::KindOf(const std::string& name) const {
  using Declared = ColumnProfile::Declared;
  if (absl::c_linear_search(text, name)) return Declared::kText;
  if (!numeric) return Declared::kNothing;
  return absl::c_linear_search(*numeric, name) ? Declared::kNumeric : Declared::kText;
}

}  // namespace kvtrain
