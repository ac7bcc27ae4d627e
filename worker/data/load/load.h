#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "worker/data/load/data.h"

namespace kvtrain {

// One that --format takes. Returns `otherwise` if neither the first file's name nor the
// content shows the format, or an error if that is empty.
absl::StatusOr<std::string> FormatOf(const std::string& pattern, const DataOptions& options,
                                     const std::string& otherwise);

// Finds the errors that show without opening a file.
absl::Status CheckDataOptions(const DataOptions& options);

// Reads all of the data once, so that a mistake in it shows before training starts.
absl::StatusOr<Data> LoadData(const DataOptions& options);

// Reads only `options.valid`, as a model that was trained by `rules` needs it.
absl::StatusOr<Data> LoadValidation(DataOptions options, const Preprocessing& rules,
                                    bool of_images);

}  // namespace kvtrain
