// The flags that say what `train` reads.
#pragma once

#include <gflags/gflags.h>

#include "tools/cli/arguments.h"
#include "worker/data/load/data.h"

DECLARE_string(columns);
DECLARE_string(decimal);
DECLARE_string(delimiter);
DECLARE_string(encoding);

namespace kvtrain {

// With `many_readers`, a pipe is refused.
absl::StatusOr<DataOptions> ReadDataOptions(const Arguments& arguments, bool many_readers);

}  // namespace kvtrain
