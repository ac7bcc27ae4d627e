#include "worker/predict/evaluate_files.h"

#include <cmath>

#include "kvstore/base/status.h"
#include "worker/data/load/load.h"
#include "worker/models/factor_plan.h"
#include "worker/train/scorecard.h"

namespace kvtrain {

absl::StatusOr<Evaluation> EvaluateFiles(const Snapshot& model, const DataOptions& options,
                                         const WarningHandler& on_note) {
  KVTRAIN_TRY(Within(model.origin().path, model.CheckPredicts()));
  const Dataset& expected = model.empty_dataset();
  KVTRAIN_ASSIGN(const Data data, LoadValidation(options, model.description().ToPreprocessing(),
                                                 /*of_images=*/!expected.is_sparse()));
  for (const std::string& note : data.notes) on_note(note);
  if (data.valid.width != expected.width) {
    return Invalid(options.valid, ": its images have ", data.valid.width,
                   " values, but the model takes ", expected.width);
  }
  const std::shared_ptr<const Source> source = data.ValidationSource();
  Scorecard scorecard(data, source->size());
  for (const std::unique_ptr<Batches> batches = source->InOrder({.batch_size = kScoringBatch});;) {
    KVTRAIN_ASSIGN(const Batch batch, batches->Next());
    if (batch.examples.empty()) break;
    KVTRAIN_ASSIGN(const std::vector<float> logits, model.Logits(*batch.data, batch.examples));
    scorecard.Add(batch, logits.data());
  }
  Evaluation evaluation = scorecard.Result();
  if (std::isfinite(evaluation.loss)) return evaluation;
  return Invalid(options.valid, ": the loss is not finite",
                 data.has_weights ? "; are all weights zero?" : "");
}

}  // namespace kvtrain
