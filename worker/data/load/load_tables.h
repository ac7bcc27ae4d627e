#pragma once

#include "worker/data/load/data.h"

namespace kvtrain {

// LoadData for CSV and its kin, and for Criteo's layout.
absl::StatusOr<Data> LoadTables(const DataOptions& options, bool criteo);

// The layouts of the files that are not empty. Adds a note on any lines that are skipped.
absl::StatusOr<std::vector<Layout>> FindLayouts(const std::string& pattern,
                                                const LayoutHints& hints,
                                                std::vector<std::string>& notes);

}  // namespace kvtrain
