// --server-memory, --server-disk and --server-threads.
#pragma once

#include "server/server.h"
#include "tools/cli/arguments.h"

namespace kvtrain {

// By default the `servers` on this host divide its cores.
absl::StatusOr<ServerLimits> ReadServerLimits(const Arguments& arguments, int servers);

}  // namespace kvtrain
