#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "proto/control.pb.h"

namespace kvtrain {

absl::StatusOr<proto::StatusReport> AskScheduler(const std::string& address, Duration timeout);

}  // namespace kvtrain
