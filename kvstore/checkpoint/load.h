// The workers' side of a load. The lowest rank among them, the leader, chooses a checkpoint, and
// has all of it verified before any value changes.
#pragma once

#include <optional>
#include <string>

#include "kvstore/checkpoint/participant.h"

namespace kvtrain::checkpoint {

// Implements KVStore::load.
absl::StatusOr<std::string> Load(Participant& self, const std::string& folder,
                                 const LoadOptions& options);

// Implements KVStore::resume. If any worker passes `has_progressed`, the servers' values are newer
// than the checkpoint and are left alone.
absl::StatusOr<std::optional<std::string>> Resume(Participant& self, const std::string& folder,
                                                  bool has_progressed);

}  // namespace kvtrain::checkpoint
