#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

// Runs a helper program to its end, and returns the lines of its standard output. An error quotes
// its last complaints. A signal to stop ends it early, and is then stored in `interruption`.
absl::StatusOr<std::vector<std::string>> RunCommand(const std::vector<std::string>& argv,
                                                    Duration timeout, int* interruption = nullptr);

}  // namespace kvtrain
