#pragma once

#include <string>

#include "absl/status/status.h"
#include "worker/data/classes.h"
#include "worker/data/dataset.h"

namespace kvtrain {

// Appends the lines "LABEL ID:VALUE ..." of a file to `data`. An error names the file and line.
absl::Status ReadLibSvm(const std::string& path, Classes& classes, Dataset& data);

}  // namespace kvtrain
