#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

// The secret of this user's jobs that are given none, which is made when it is first needed. It is
// in ~/.kvtrain/secret or, without a home that can hold it, in /tmp/kvtrain-UID/secret. An error if
// another user could know it.
absl::StatusOr<std::string> PrivateSecret();

}  // namespace kvtrain
