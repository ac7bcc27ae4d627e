#pragma once

#include "worker/data/data.h"
#include "worker/models/model.h"
#include "worker/report/figures.h"

namespace kvtrain {

// Every worker calls it, scores its share of the validation data, and gets the figures for all of
// it.
absl::StatusOr<Evaluation> Evaluate(Model& model, const ModelContext& context, const Data& data);

}  // namespace kvtrain
