#pragma once

#include <optional>

#include "worker/data/load/data.h"

namespace kvtrain {

// LoadData for LibSVM files that are read as a stream. Returns nothing for those that belong in
// memory: small ones, pipes, and those of a run that was begun under earlier rules.
absl::StatusOr<std::optional<Data>> StreamLibSvm(const DataOptions& options);

// Reads `options.valid` into `data` as a stream, by its classes and scales.
absl::Status StreamLibSvmValidation(const DataOptions& options, Data& data);

}  // namespace kvtrain
