// The AWS settings that Arrow leaves to its caller. The AWS SDK finds the credentials itself.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain::blob {

struct AwsSettings {
  // Empty for AWS itself.
  std::string endpoint;
  // The authorities that HTTPS trusts.
  std::string ca_file;
  int max_attempts = 12;
};

// From the AWS_* variables, and otherwise from the profile in the AWS configuration file.
absl::StatusOr<AwsSettings> ReadAwsSettings();

// A text that changes whenever a variable that ReadAwsSettings reads does.
std::string AwsSettingsFingerprint();

}  // namespace kvtrain::blob
