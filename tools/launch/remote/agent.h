// `kvtrain agent` runs one of a job's processes on another host. It reads the command from its
// standard input, so neither a shell nor a list of processes ever sees the arguments or the secret.
// It kills the process when that input closes or falls silent. proto/agent.proto has the messages.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace kvtrain {

// Refuses to run unless the launcher has this program's protocol version.
absl::Status RunAgent(uint32_t launcher_protocol);

}  // namespace kvtrain
