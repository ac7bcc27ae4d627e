#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"
#include "server/checkpoint/stored_shard.h"

namespace kvtrain {

// Runs the task of a USE_FILES or a LOAD request, and returns its result. The former may be run
// again, here or by a backup that has taken over, and must change no store. The latter runs once on
// each copy, and its failure fails the job, so the former has checked all that it can.
absl::StatusOr<std::string> RunCheckpointOp(proto::Request::Action action, const std::string& task,
                                            const PartitionContents& contents);

}  // namespace kvtrain
