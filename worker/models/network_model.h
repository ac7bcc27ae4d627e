#pragma once

#include <memory>

#include "worker/models/layers/plan.h"
#include "worker/models/model.h"

namespace kvtrain {

// A stack of layers over images scaled to [0, 1], with a copy on each of the worker's processors.
// Declares its keys.
absl::StatusOr<std::unique_ptr<Model>> MakeNetworkModel(const ModelContext& context,
                                                        const NetworkPlan& plan);

}  // namespace kvtrain
