#pragma once

#include "absl/status/status.h"
#include "proto/control.pb.h"
#include "scheduler/job_shape.h"
#include "scheduler/registry.h"

namespace kvtrain {

// Returns an error if the running job cannot have the size that `request` asks for.
absl::Status CheckScale(const proto::ScaleRequest& request, const JobShape& shape,
                        const Registry& registry);

}  // namespace kvtrain
