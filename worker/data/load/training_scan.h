#pragma once

#include <string>
#include <vector>

#include "worker/data/load/column_roles.h"
#include "worker/data/tabular/block_reader.h"

namespace kvtrain {

// The first pass over the training tables: decides each column's kind, and finds the classes. It
// sets the target and the fingerprint of `data`, and adds to its notes. The roles must be resolved.
absl::StatusOr<TabularDataset> ScanTraining(const DataOptions& options, const ColumnRoles& roles,
                                            const std::vector<Layout>& files, Data& data);

// Labels::Read, but a missing label is an error. `mark` decides an ambiguous number.
absl::Status ReadLabel(absl::string_view cell, DecimalMark mark, Labels& labels, Example& example);

}  // namespace kvtrain
