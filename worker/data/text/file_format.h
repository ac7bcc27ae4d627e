// Detects a file's format: one that --format takes, or the empty text if it is unknown.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

// Whether files of this format have named columns.
inline bool IsTableFormat(const std::string& format) {
  return format != "idx" && format != "libsvm";
}

std::string FormatByName(const std::string& path);

// Any other text counts as "csv". A pipe is left unread, so its format is unknown.
absl::StatusOr<std::string> FormatByContent(const std::string& path, const std::string& encoding);

}  // namespace kvtrain
