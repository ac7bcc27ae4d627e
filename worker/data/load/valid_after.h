#pragma once

#include <string>
#include <vector>

#include "worker/data/progress.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {

// Reads --valid-after's COLUMN=VALUE, and leaves the files only their earlier records. Returns the
// same files with only the later ones.
absl::StatusOr<std::vector<Layout>> SplitByTime(const std::string& flag,
                                                const OnProgress& on_progress,
                                                std::vector<Layout>& files);

}  // namespace kvtrain
