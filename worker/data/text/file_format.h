// Detects a file's format: "idx", "libsvm", "csv" or "criteo"; or the empty text if it is unknown.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

std::string FormatByName(const std::string& path);

// Any other text counts as "csv". A pipe is left unread, so its format is unknown.
absl::StatusOr<std::string> FormatByContent(const std::string& path, const std::string& encoding);

}  // namespace kvtrain
