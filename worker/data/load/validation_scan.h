#pragma once

#include <optional>
#include <vector>

#include "worker/data/load/data.h"
#include "worker/data/tabular/block_reader.h"

namespace kvtrain {

// The first pass over validation tables: checks that every record fits the columns and the classes
// of `training`, whose index plays no part. The result may have no records.
absl::StatusOr<TabularDataset> ScanValidation(const DataOptions& options,
                                              const std::vector<Layout>& files,
                                              const TabularDataset& training);

}  // namespace kvtrain
