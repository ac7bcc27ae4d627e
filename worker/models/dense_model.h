#pragma once

#include <memory>
#include <vector>

#include "worker/models/model.h"

namespace kvtrain {

// Dense layers fc1, fc2, ... over an image's values scaled to [0, 1], with ReLU between them.
// Declares its keys.
absl::StatusOr<std::unique_ptr<Model>> MakeDenseModel(const ModelContext& context,
                                                      const std::vector<size_t>& hidden_units);

}  // namespace kvtrain
