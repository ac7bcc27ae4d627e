#pragma once

#include "absl/status/statusor.h"
#include "worker/data/load/data.h"

namespace kvtrain {

// Finds the errors that show without opening a file.
absl::Status CheckDataOptions(const DataOptions& options);

// Reads all of the data once, so that a mistake in it shows before training starts.
absl::StatusOr<Data> LoadData(const DataOptions& options);

}  // namespace kvtrain
