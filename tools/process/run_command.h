#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

// Runs a program to its end, and returns the lines of its standard output. An error quotes the last
// lines of its standard error. SIGINT, SIGTERM or SIGHUP ends it early, and is stored in
// `interruption`.
absl::StatusOr<std::vector<std::string>> RunCommand(const std::vector<std::string>& argv,
                                                    Duration timeout, int* interruption = nullptr);

}  // namespace kvtrain
