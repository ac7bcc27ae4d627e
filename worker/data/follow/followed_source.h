#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "kvstore/options.h"
#include "worker/data/load/data.h"

namespace kvtrain {

// What the flags of `kvtrain train --follow` say of its data.
struct FollowedSource {
  // `train` is a folder, a glob or a file, or else a session of the spool.
  DataOptions data;
  bool is_spooled = false;
  // From --classes, in the order of their numbers. If it is empty, the first files show them.
  std::vector<std::string> classes;
  std::filesystem::path job_dir;
  // Hears of all data that is not learned.
  WarningHandler on_warning;
};

}  // namespace kvtrain
