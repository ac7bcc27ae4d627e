#pragma once

#include "absl/status/status.h"
#include "kvstore/options.h"

namespace kvtrain {

// Fills in the unset options from the environment, creates the network if there is none, and
// validates the result.
absl::Status CompleteOptions(Options& options);

}  // namespace kvtrain
