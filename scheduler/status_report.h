#pragma once

#include "proto/control.pb.h"
#include "scheduler/registry.h"

namespace kvtrain {

// Fills in the parts of a report that describe nodes and partitions.
proto::StatusReport DescribeNodes(const proto::Node& scheduler, const Registry& registry,
                                  const proto::Membership& membership);

}  // namespace kvtrain
