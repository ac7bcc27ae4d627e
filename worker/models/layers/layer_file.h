// Reading a stack of layers from the text format of proto/layers.proto.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "worker/models/layers/plan.h"

namespace kvtrain {

// Errors in the file are reported as "NAME:LINE: cause".
struct LayerFile {
  static absl::StatusOr<LayerFile> Read(const std::string& path);

  // Finds the errors that show without the data.
  absl::Status CheckSyntax() const;

  // For batches of up to `batch` examples of shape `input`, which are to give `logits` values each.
  absl::StatusOr<NetworkPlan> Plan(const Shape& input, size_t logits, size_t batch) const;

  std::string name;
  std::string text;
};

}  // namespace kvtrain
