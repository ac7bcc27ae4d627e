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

// Returns once the state would outlive a loss of power.
absl::Status WriteStateFile(const std::string& path, const proto::SchedulerState& state);

// Nothing if there is no such file. An error if it is damaged, or of a job with another shape.
absl::StatusOr<std::optional<proto::SchedulerState>> ReadStateFile(const std::string& path,
                                                                   const JobShape& shape);

}  // namespace kvtrain
