#pragma once

#include <memory>

#include "worker/models/factor_plan.h"
#include "worker/models/model.h"

namespace kvtrain {

// A FactorNetwork on each of the worker's processors, over tables in the store. Declares its keys.
absl::StatusOr<std::unique_ptr<Model>> MakeFactorModel(const ModelContext& context,
                                                       const FactorPlan& plan);

}  // namespace kvtrain
