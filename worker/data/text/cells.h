// What the text of a cell means.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace kvtrain {

// Empty, "?", "NA" and the like.
bool IsMissing(absl::string_view cell);

// Trims a column's name and puts it in lower case, which is how names are stored.
std::string NormalName(absl::string_view name);

}  // namespace kvtrain
