#include "worker/train/evaluation.h"

#include <cmath>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/train/scorecard.h"

namespace kvtrain {
namespace {

std::string KeyOfSums(const std::string& name) { return "kvtrain/" + name; }

}  // namespace

absl::Status ScoreBatches(Model& model, const ModelContext& context,
                          std::unique_ptr<Batches> batches,
                          absl::FunctionRef<void(const Batch&, const float* logits)> visit) {
  batches = model.Prepare(std::move(batches));
  for (std::vector<float> logits(model.scoring_batch() * context.outputs);;) {
    KVTRAIN_ASSIGN(const Batch batch, batches->Next());
    if (batch.examples.empty()) return absl::OkStatus();
    KVTRAIN_TRY(model.Predict(*batch.data, batch.examples, logits.data()));
    visit(batch, logits.data());
    context.store.report_progress();
  }
}

absl::Status DeclareEvaluation(KVStore& store, const Data& data) {
  const size_t examples = data.ValidationSource()->size();
  if (examples == 0) return absl::OkStatus();
  Scorecard scorecard(data, examples);
  for (const auto& [name, sums] : scorecard.sums())
    KVTRAIN_TRY(store.init(KeyOfSums(name), sums, {.reduction = true}));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Evaluation>> Evaluate(Model& model, const ModelContext& context,
                                                   const Data& data,
                                                   const loop::ValidationPart& part) {
  const std::shared_ptr<const Source> source = data.ValidationSource();
  const DataShard shard{part.index.value_or(0), std::max<size_t>(part.count, 1),
                        model.scoring_batch()};
  Scorecard scorecard(data, source->size(), shard.RangeOf(source->size()).first);
  const auto add = [&](const Batch& batch, const float* logits) { scorecard.Add(batch, logits); };
  if (part.index) KVTRAIN_TRY(ScoreBatches(model, context, source->InOrder(shard), add));

  // The count is summed last, so that it is complete only if the scores are.
  for (const auto& [name, sums] : scorecard.sums())
    KVTRAIN_TRY(context.store.pushpull(KeyOfSums(name), sums, sums));
  Evaluation evaluation = scorecard.Result();
  if (evaluation.examples < source->size()) return std::nullopt;
  if (std::isfinite(evaluation.loss)) return evaluation;
  return absl::AbortedError(
      absl::StrCat("the validation loss is not finite; try a lower --lr",
                   data.has_weights ? ", unless all its weights are zero" : ""));
}

}  // namespace kvtrain
