#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"
#include "server/checkpoint/stored_shard.h"

namespace kvtrain {

// Runs the CheckpointOp of a request, and returns its result. A USE_FILES request may be run again,
// here or by a backup that has taken over, and must change no store. A LOAD runs once on each
// replica, and its failure fails the job, so an earlier kCheck has verified all that it can.
absl::StatusOr<std::string> RunCheckpointOp(proto::Request::Action action, const std::string& task,
                                            const PartitionContents& contents);

}  // namespace kvtrain
