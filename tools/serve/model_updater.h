#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "tools/serve/model_service.h"

namespace kvtrain::serve {

// Publishes each new version of the model at `path`, and prints what it does, until `stop`. It
// fails only if `path` is a file that is no model from the start.
absl::Status FollowJob(const std::string& path, ModelService& service,
                       const absl::Notification& stop);

}  // namespace kvtrain::serve
