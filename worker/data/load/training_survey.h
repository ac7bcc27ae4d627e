#pragma once

#include <string>
#include <vector>

#include "worker/data/load/column_roles.h"
#include "worker/data/tabular/table_source.h"

namespace kvtrain {

// The first reading of training tables: decides each column's kind, and finds the classes. It sets
// the target of `data`, and adds to its notes. The roles must be settled.
absl::StatusOr<LabelledCorpus> SurveyTraining(const DataOptions& options, const ColumnRoles& roles,
                                              const std::vector<Layout>& files, Data& data);

// Refuses a label that is missing. It reads an ambiguous amount by `mark`.
absl::Status ReadLabel(absl::string_view cell, DecimalMark mark, Labels& labels, Example& example);

// For each file, where the features are, and then the label.
absl::StatusOr<std::vector<std::vector<size_t>>> PlacesIn(const std::vector<Layout>& files,
                                                          Names features, const std::string& label);

}  // namespace kvtrain
