#pragma once

#include <memory>

#include "worker/models/model.h"

namespace kvtrain {

// Logistic or softmax regression on sparse examples: the table "weight" has a row for each feature
// id, and "bias" is dense. Declares its keys.
absl::StatusOr<std::unique_ptr<Model>> MakeSparseLinear(const ModelContext& context);

}  // namespace kvtrain
