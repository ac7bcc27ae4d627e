#pragma once

#include <string>

#include "worker/data/tabular/layout.h"

namespace kvtrain {

// Looks through the opening lines of CSV or its kin for the delimiter, and for where the table
// starts.
absl::StatusOr<Layout> FindDelimitedLayout(const std::string& path, const LayoutHints& hints);

}  // namespace kvtrain
