#pragma once

#include <optional>

#include "kvstore/job/environment.h"
#include "tools/cli/arguments.h"
#include "tools/launch/launch_options.h"

namespace kvtrain {

// What the flags of WithLauncherFlags say. The workers' command is left to the caller.
absl::StatusOr<LaunchOptions> ReadLaunchOptions(const Arguments& arguments,
                                                const Environment& settings,
                                                const std::optional<Cluster>& cluster = {});

}  // namespace kvtrain
