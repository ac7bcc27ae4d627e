// What the text of a cell means.
#pragma once

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"

namespace kvtrain {

// Empty, "?", "NA" and the like.
bool IsMissing(absl::string_view cell);

// Without the spaces around it.
inline absl::string_view TrimmedCell(absl::string_view cell) {
  const bool is_trim = cell.empty() || std::min<unsigned char>(cell.front(), cell.back()) > ' ';
  return is_trim ? cell : absl::StripAsciiWhitespace(cell);
}

// Undoes the escapes of a URL or of a partition's folder, such as %20.
std::string PercentDecoded(absl::string_view text);

// Trims a column's name and puts it in lower case, which is how names are stored.
std::string NormalName(absl::string_view name);

}  // namespace kvtrain
