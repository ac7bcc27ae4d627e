#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "worker/data/load/data.h"
#include "worker/loop/plan.h"
#include "worker/metrics/figures.h"
#include "worker/models/model.h"

namespace kvtrain {

// Visits each batch with its logits. The batches have at most the model's scoring_batch() examples.
absl::Status ScoreBatches(Model& model, const ModelContext& context,
                          std::unique_ptr<Batches> batches,
                          absl::FunctionRef<void(const Batch&, const float* logits)> visit);

// Declares the keys over which Evaluate sums. Every worker calls it before its first sync.
absl::Status DeclareEvaluation(KVStore& store, const Data& data);

// Every worker that is present calls it, scores its `part` of the validation data, and gets the
// figures for all of it. All get nothing if a worker was lost before it had sent its sums.
absl::StatusOr<std::optional<Evaluation>> Evaluate(Model& model, const ModelContext& context,
                                                   const Data& data,
                                                   const loop::ValidationPart& part);

}  // namespace kvtrain
