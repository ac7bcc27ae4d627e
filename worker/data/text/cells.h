// What the text of a cell means.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace kvtrain {

// Empty, "?", "NA" and the like.
bool IsMissing(absl::string_view cell);

// Column names are stored in this form.
std::string NormalName(absl::string_view name);

}  // namespace kvtrain
