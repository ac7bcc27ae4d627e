// The scheduler's state on disk: a SchedulerState, and then its XXH3 hash in 8 bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/scheduler_state.pb.h"
#include "scheduler/job_shape.h"

namespace kvtrain {

constexpr uint32_t kStateVersion = 1;

// Returns once the state would survive a loss of power.
absl::Status WriteStateFile(const std::string& path, const proto::SchedulerState& state);

// Returns nothing if there is no such file, and an error if it is damaged or its job has another
// shape.
absl::StatusOr<std::optional<proto::SchedulerState>> ReadStateFile(const std::string& path,
                                                                   const JobShape& shape);

// Whether the file ends in the checksum of its content, as a state file does.
bool IsStateFile(const std::string& path);

}  // namespace kvtrain
