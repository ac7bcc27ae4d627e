#pragma once

#include "worker/data/load/data.h"

namespace kvtrain {

// LoadData for files with columns. With `criteo`, those of Criteo's layout unless flags name
// others.
absl::StatusOr<Data> LoadTables(const DataOptions& options, bool criteo);

// Reads `options.valid` into `data`, by its schema and classes.
absl::Status LoadValidationTables(const DataOptions& options, Data& data);

}  // namespace kvtrain
