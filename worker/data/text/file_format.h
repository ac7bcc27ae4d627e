// Tells a file's format: "idx", "libsvm", "csv" or "criteo"; or the empty text if it cannot be
// told.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

std::string FormatByName(const std::string& path);

// Text that is nothing else is "csv". A pipe is left unread, and so is not told.
absl::StatusOr<std::string> FormatByContent(const std::string& path, const std::string& encoding);

}  // namespace kvtrain
