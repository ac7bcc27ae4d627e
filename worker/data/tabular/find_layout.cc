#include "worker/data/tabular/find_layout.h"

#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "worker/data/columnar/columnar_file.h"
#include "worker/data/tabular/delimited_layout.h"
#include "worker/data/tabular/json_rows.h"
#include "worker/data/text/file_format.h"
#include "worker/data/text/files.h"

namespace kvtrain {
namespace {

// The columns and cells of the folders that are named as Hive, Spark and DuckDB name partitions.
std::map<std::string, std::string> PartitionsIn(const std::filesystem::path& folder) {
  std::map<std::string, std::string> partitions;
  for (const std::string part : folder) {
    const size_t equals = part.find('=');
    if (equals == 0 || equals == std::string::npos) continue;
    const std::string value = PercentDecoded(part.substr(equals + 1));
    partitions[NormalName(PercentDecoded(part.substr(0, equals)))] =
        value == "__HIVE_DEFAULT_PARTITION__" ? "" : std::string(TrimmedCell(value));
  }
  return partitions;
}

absl::StatusOr<Layout> FindColumnarLayout(const std::string& path) {
  const absl::StatusOr<std::unique_ptr<ColumnarFile>> file = ColumnarFile::Open(path);
  KVTRAIN_TRY(Within(path, file.status()));
  if ((*file)->names().size() > Splitter::kMaxColumns)
    return Invalid(path, ": there are more than ", Splitter::kMaxColumns, " columns");
  Layout layout{.path = path, .has_header = true, .format = Layout::Format::kColumnar};
  // An index of pandas that has no name has none in CSV either.
  for (const std::string& name : (*file)->names())
    layout.names.push_back(name.starts_with("__index_level_") ? "" : NormalName(name));
  return layout;
}

absl::StatusOr<Layout> FindOwnLayout(const std::string& path, const LayoutHints& hints) {
  // Where the file cannot be read, the search for a header says why.
  const std::string format = FormatByContent(path, hints.encoding).value_or("");
  if (format == "parquet" || format == "arrow") return FindColumnarLayout(path);
  if (format != "jsonl" && FormatByName(path) != "jsonl") return FindDelimitedLayout(path, hints);
  Layout layout{.path = path, .has_header = true, .format = Layout::Format::kJsonLines};
  KVTRAIN_ASSIGN(layout.names, FindJsonKeys(path, hints));
  return layout;
}

// Writers leave out the keys of missing values, so that one file may lack what another has.
void ShareJsonKeys(std::vector<Layout>& layouts) {
  std::set<std::string> keys;
  const auto own_end = [](Layout& layout) {
    return layout.names.end() - std::ssize(layout.partition_values);
  };
  for (Layout& layout : layouts) {
    if (layout.format == Layout::Format::kJsonLines)
      keys.insert(layout.names.begin(), own_end(layout));
  }
  for (Layout& layout : layouts) {
    if (layout.format != Layout::Format::kJsonLines) continue;
    layout.names.erase(layout.names.begin(), own_end(layout));
    layout.names.insert(layout.names.begin(), keys.begin(), keys.end());
  }
}

}  // namespace

absl::StatusOr<Layout> FindLayout(const std::string& path, const LayoutHints& hints) {
  const std::map<std::string, std::string> partitions =
      PartitionsIn(std::filesystem::path(path).parent_path());
  LayoutHints own = hints;
  for (Names& names : own.header_has)
    std::erase_if(names, [&](const std::string& name) { return partitions.contains(name); });
  KVTRAIN_ASSIGN(Layout layout, FindOwnLayout(path, own));
  layout.encoding = hints.encoding;
  KVTRAIN_TRY(layout.CheckNamesDiffer());
  for (const auto& [name, value] : partitions) {
    if (layout.names.empty() || absl::c_linear_search(layout.names, name)) continue;
    layout.names.push_back(name);
    layout.partition_values.push_back(value);
    layout.outer_partitions.push_back(name);
  }
  return layout;
}

absl::StatusOr<std::vector<Layout>> FindLayouts(const std::string& pattern,
                                                const LayoutHints& hints,
                                                std::vector<std::string>& notes) {
  KVTRAIN_ASSIGN(const std::vector<std::string> paths, ListFiles(pattern));
  const size_t wildcard = pattern.find_first_of("*?[");
  const std::map<std::string, std::string> outer = PartitionsIn(
      wildcard == std::string::npos ? pattern
                                    : pattern.substr(0, pattern.rfind('/', wildcard) + 1));
  std::vector<Layout> layouts;
  for (const std::string& path : paths) {
    KVTRAIN_ASSIGN(Layout layout, FindLayout(path, hints));
    std::erase_if(layout.outer_partitions,
                  [&](const std::string& name) { return !outer.contains(name); });
    if (layout.skipped_lines > 0) {
      notes.push_back(absl::StrFormat("%s: %d line%s above the table passed over", path,
                                      layout.skipped_lines, layout.skipped_lines == 1 ? "" : "s"));
    }
    if (!layout.names.empty()) layouts.push_back(std::move(layout));
    if (hints.on_progress) hints.on_progress();
  }
  if (layouts.empty()) return Invalid(pattern, ": there are no examples in it");
  ShareJsonKeys(layouts);
  return layouts;
}

}  // namespace kvtrain
