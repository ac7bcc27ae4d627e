#pragma once

#include "absl/status/status.h"
#include "kvstore/options.h"

namespace kvtrain {

// Fills in from the environment what is unset, the network too, and checks the result.
absl::Status CompleteOptions(Options& options);

}  // namespace kvtrain
