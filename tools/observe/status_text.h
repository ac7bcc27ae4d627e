// A job's status, as `kvtrain status` prints it.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace kvtrain {

std::string PhaseName(proto::Phase phase);
uint64_t CountMovingPartitions(const proto::StatusReport& report);

std::string StatusAsJson(const proto::StatusReport& report);
std::string StatusAsTable(const proto::StatusReport& report);

}  // namespace kvtrain
