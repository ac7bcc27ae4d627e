#pragma once

#include <string>
#include <vector>

#include "worker/data/tabular/layout.h"

namespace kvtrain {

// For a table in any format, which its content shows. All of its partitions are outer ones.
absl::StatusOr<Layout> FindLayout(const std::string& path, const LayoutHints& hints);

// The layouts of the files that are not empty. Adds a note on any lines that are skipped.
absl::StatusOr<std::vector<Layout>> FindLayouts(const std::string& pattern,
                                                const LayoutHints& hints,
                                                std::vector<std::string>& notes);

}  // namespace kvtrain
