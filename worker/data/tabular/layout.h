// Where a file's columns are: its delimiter, its header and its first record.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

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
};

struct Layout {
  // The index of each of `wanted` among the names. A name without an exact match may match in
  // another case or Unicode form.
  std::vector<std::optional<size_t>> Find(std::span<const std::string> wanted) const;
  // As Find, but a missing column is an error.
  absl::StatusOr<std::vector<size_t>> IndicesOf(std::span<const std::string> wanted) const;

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
};

absl::StatusOr<Layout> FindLayout(const std::string& path, const LayoutHints& hints);

// These parse the values of flags. An empty text gives no delimiter, or no names.
absl::StatusOr<std::optional<char>> ParseDelimiter(const std::string& text);
absl::StatusOr<Names> ParseNames(const char* flag, const std::string& text);
// As ParseNames, but the names keep their spelling.
absl::StatusOr<Names> SplitNames(const char* flag, const std::string& text);

}  // namespace kvtrain
