#pragma once

#include <cstddef>
#include <optional>

#include "worker/data/data.h"
#include "worker/models/model.h"
#include "worker/report/figures.h"

namespace kvtrain {

// Every worker calls it at the start, while rank 0 is sure to be there.
absl::Status DeclareEvaluation(KVStore& store, const Data& data);

// Every worker that is present calls it, scores one of `parts` parts of the validation data, and
// gets the figures for all of it. All get nothing if one was lost before it had told its own.
absl::StatusOr<std::optional<Evaluation>> Evaluate(Model& model, const ModelContext& context,
                                                   const Data& data, size_t part, size_t parts);

}  // namespace kvtrain
