// --server-memory and --server-threads.
#pragma once

#include <string>
#include <vector>

#include "server/server.h"
#include "tools/cli/arguments.h"

namespace kvtrain {

// By default the `servers` on this host divide its cores.
absl::StatusOr<ServerLimits> ReadServerLimits(const Arguments& arguments, int servers);

// The flags that give `kvtrain server` these limits.
std::vector<std::string> AsFlags(const ServerLimits& limits);

}  // namespace kvtrain
