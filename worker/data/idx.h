#pragma once

#include <string>

#include "absl/status/status.h"
#include "worker/data/classes.h"
#include "worker/data/dataset.h"

namespace kvtrain {

// Appends the images and labels of two IDX files of unsigned bytes, as MNIST has them, to `data`.
absl::Status ReadIdx(const std::string& images_path, const std::string& labels_path,
                     Classes& classes, Dataset& data);

}  // namespace kvtrain
