// Where a file's columns are: its format, its header and its first record.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/data/progress.h"
#include "worker/data/tabular/time_split.h"
#include "worker/data/text/line_reader.h"
#include "worker/data/text/splitter.h"

namespace kvtrain {

using Names = std::vector<std::string>;

using OnBadLine = std::function<void(size_t line, const absl::Status& cause)>;

// The label, I1 to I13 and C1 to C26.
const Names& CriteoColumns();

// All names are in the form of NormalName.
struct LayoutHints {
  std::optional<char> delimiter;
  // A line that has all the names in any one of these lists is the header.
  std::vector<Names> header_has;
  // The columns that a file without a header may have.
  std::vector<Names> without_header;
  // Advice that ends the error for a file in which neither a header nor a record is found.
  std::string remedy;
  // For iconv, or empty for UTF-8.
  std::string encoding;
  // For JSON lines, whose keys are otherwise looked for only in the first lines.
  bool reads_all_keys = false;
  // Further lines are read for as long as one of these keys has not come.
  Names expected_keys;
  OnProgress on_progress;
};

struct Layout {
  enum class Format : uint8_t { kDelimited, kJsonLines, kColumnar, kLibSvm };

  // The index of each of `wanted` among the names. A name without an exact match may match in
  // another case or Unicode form.
  std::vector<std::optional<size_t>> Find(std::span<const std::string> wanted) const;
  // As Find, but a missing column is an error.
  absl::StatusOr<std::vector<size_t>> IndicesOf(std::span<const std::string> wanted) const;
  absl::Status CheckNamesDiffer() const;
  // How many of the names are those of the file's own columns, which come first.
  size_t own_columns() const { return names.size() - partition_values.size(); }

  std::string path;
  Dialect dialect;
  // In the form of NormalName. One may be empty, and a file with no text at all has none.
  Names names;
  bool has_header = false;
  // The lines with text that come before the header or the first record, such as a title.
  size_t skipped_lines = 0;
  LineReader::Bookmark start;
  std::string encoding;
  // If it is set, no record spans lines, and a bad one is passed to it and skipped.
  OnBadLine on_bad_line;

  Format format = Format::kDelimited;
  // The cells of the last columns, which come from folders such as "year=2024" on the file's path.
  Names partition_values;
  // The names of those that the user's own path has. They can be read, but are no features.
  Names outer_partitions;
  // For JSON lines: whether a key that is not among the names is an error, or is ignored.
  bool refuses_other_keys = false;
  // If it is set, the file has only the records on this side.
  std::optional<TimeSplit> split;
};

// These parse the values of flags. An empty text gives no delimiter, or no names.
absl::StatusOr<std::optional<char>> ParseDelimiter(const std::string& text);
absl::StatusOr<Names> ParseNames(const char* flag, const std::string& text);
// As ParseNames, but the names keep their spelling.
absl::StatusOr<Names> SplitNames(const char* flag, const std::string& text);

}  // namespace kvtrain
