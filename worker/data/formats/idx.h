#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/labels.h"
#include "worker/data/progress.h"

namespace kvtrain {

// Appends the images and labels of two IDX files of unsigned bytes, as MNIST has them, to `data`.
absl::Status ReadIdx(const std::string& images_path, const std::string& labels_path,
                     Labels& classes, Dataset& data, const OnProgress& on_progress = {});

// The images alone, with labels of 0.
absl::StatusOr<Dataset> ReadIdxImages(const std::string& path);

}  // namespace kvtrain
