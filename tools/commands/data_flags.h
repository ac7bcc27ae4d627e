// The flags that say what `train`, `predict` and `evaluate` read.
#pragma once

#include <gflags/gflags.h>

#include "tools/cli/arguments.h"
#include "worker/data/load/data.h"

DECLARE_string(columns);
DECLARE_string(data);
DECLARE_string(decimal);
DECLARE_string(delimiter);
DECLARE_string(encoding);
DECLARE_string(group);
DECLARE_string(label_map);
DECLARE_string(weight);

namespace kvtrain {

// With `many_readers`, a pipe is refused.
absl::StatusOr<DataOptions> ReadDataOptions(const Arguments& arguments, bool many_readers);

// Checks --job-dir and --data, and returns the first.
absl::StatusOr<std::string> ReadModelAndDataFlags(const Arguments& arguments);

}  // namespace kvtrain
