// What `kvtrain diagnose` looks at. No check depends on another's success.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/arguments.h"

namespace kvtrain {

struct Finding {
  // A note is for what only some jobs need.
  enum class Level : uint8_t { kOk, kNote, kProblem };

  Level level;
  std::string subject;
  std::string text;
  // What to do about it.
  std::string fix;
};

// Versions, processors, limits and the Python package.
std::vector<Finding> ExamineHost();

// The environment and, if a job is named, its folder, scheduler and servers.
std::vector<Finding> ExamineJob(const Arguments& arguments);

}  // namespace kvtrain
