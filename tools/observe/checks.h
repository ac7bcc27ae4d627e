// The checks of `kvtrain diagnose`. None depends on another's success.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/arguments.h"

namespace kvtrain {

struct CheckResult {
  // kNote marks something that only some jobs need.
  enum class Level : uint8_t { kOk, kNote, kProblem };

  Level level;
  std::string subject;
  std::string text;
  // What to do about it.
  std::string fix;
};

// Checks versions, processors, limits and the Python package.
std::vector<CheckResult> CheckHost();

// Checks the GPUs, their driver, and each of NVIDIA's libraries.
std::vector<CheckResult> CheckGpus();

// Checks the environment and, if a job is named, its folder, scheduler and servers.
std::vector<CheckResult> CheckJob(const Arguments& arguments);

}  // namespace kvtrain
