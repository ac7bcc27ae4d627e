#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

// Returns the secret for this user's jobs that are not given one, and creates it on first use. It
// is stored in ~/.kvtrain/secret or, without a usable home folder, in /tmp/kvtrain-UID/secret.
// Returns an error if another user could read or replace it.
absl::StatusOr<std::string> PrivateSecret();
// The path of that file.
absl::StatusOr<std::string> PrivateSecretFile();

}  // namespace kvtrain
