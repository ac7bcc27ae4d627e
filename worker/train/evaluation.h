#pragma once

#include <optional>

#include "worker/data/load/data.h"
#include "worker/loop/plan.h"
#include "worker/metrics/figures.h"
#include "worker/models/model.h"

namespace kvtrain {

// Every worker calls it before its first roll call.
absl::Status DeclareEvaluation(KVStore& store, const Data& data);

// Every worker that is present calls it, scores its `part` of the validation data, if any, and
// gets the figures for all of it. All get nothing if one was lost before it had told its own.
absl::StatusOr<std::optional<Evaluation>> Evaluate(Model& model, const ModelContext& context,
                                                   const Data& data,
                                                   std::optional<roll::Part> part);

}  // namespace kvtrain
