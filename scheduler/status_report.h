#pragma once

#include "proto/control.pb.h"
#include "scheduler/registry.h"

namespace kvtrain {

// All of a report but the job's phase and its detail.
proto::StatusReport DescribeNodes(const proto::Node& scheduler, const Registry& registry,
                                  const proto::Membership& membership);

}  // namespace kvtrain
