#pragma once

#include <optional>

#include "kvstore/job/environment.h"
#include "tools/cli/arguments.h"
#include "tools/launch/launch_options.h"

namespace kvtrain {

// Reads the flags of WithLauncherFlags. The caller fills in the workers' command.
absl::StatusOr<LaunchOptions> ReadLaunchOptions(const Arguments& arguments,
                                                const Environment& settings,
                                                const std::optional<Cluster>& cluster = {});

}  // namespace kvtrain
