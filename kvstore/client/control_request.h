// Tasks that a worker gives to the partitions, whose content is opaque to the protocol.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"

namespace kvtrain {

struct Session;

struct ControlResult {
  // By partition.
  std::vector<std::string> results;
  // For a save request: the ranks that wait in a join.
  std::vector<uint32_t> joined;
};

// Sends `task` behind this worker's earlier calls, and waits. USE_FILES and LOAD go to every
// partition, and the first error is returned once all have answered. REQUEST_SAVE leaves `task` for
// the workers that have joined, until their join ends or another save request takes its place.
absl::StatusOr<ControlResult> RunControlRequest(Session& session, proto::Request::Action action,
                                                std::string task);

}  // namespace kvtrain
