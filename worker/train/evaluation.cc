#include "worker/train/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kernels/cpu/run_kernel.h"
#include "kvstore/base/status.h"
#include "worker/metrics/auc_accumulator.h"

namespace kvtrain {
namespace {

constexpr const char* kTotalsKey = "kvtrain/valid";
constexpr const char* kScoresKey = "kvtrain/scores";

// One worker's sums over its range of the validation examples.
class ValidationSums {
 public:
  ValidationSums(const Data& data, size_t first)
      : target_(data.target), examples_(data.ValidationSource()->size()), next_(first) {
    if (data.classes.size() == 2) auc_.emplace(examples_);
  }

  absl::Status Declare(KVStore& store) {
    if (auc_) KVTRAIN_TRY(store.init(kScoresKey, auc_->cells(), {.reduction = true}));
    return store.init(kTotalsKey, totals_, {.reduction = true});
  }

  void Add(const Batch& batch, const float* logits, size_t outputs) {
    auto& [count, loss, correct] = totals_;
    const size_t rows = batch.examples.size();
    count += static_cast<double>(rows);
    if (target_) {
      for (size_t i = 0; i < rows; ++i)
        loss += std::pow(target_->Restore(logits[i]) - batch.data->targets[batch.examples[i]], 2);
      return;
    }
    labels_.clear();
    for (const size_t example : batch.examples) labels_.push_back(batch.data->labels[example]);
    losses_.resize(rows);
    unused_gradient_.resize(rows * outputs);
    cpu::RunKernel(ops::CrossEntropy{logits, rows, outputs, labels_.data(), /*smoothing=*/0,
                                     /*scale=*/0, losses_.data(), unused_gradient_.data()});
    for (size_t i = 0; i < rows; ++i, logits += outputs) {
      const ptrdiff_t guess = outputs == 1 ? (*logits > 0 ? 1 : 0)
                                           : std::max_element(logits, logits + outputs) - logits;
      loss += losses_[i];
      correct += guess == labels_[i] ? 1 : 0;
      if (auc_) auc_->Add(next_++, *logits, labels_[i]);
    }
  }

  absl::StatusOr<std::optional<Evaluation>> OverAllWorkers(KVStore& store) {
    // The count is summed last, so that it is complete only if the scores are.
    if (auc_) KVTRAIN_TRY(store.pushpull(kScoresKey, auc_->cells(), auc_->cells()));
    KVTRAIN_TRY(store.pushpull(kTotalsKey, totals_, totals_));
    const auto [count, loss, correct] = totals_;
    if (count < static_cast<double>(examples_)) return std::nullopt;
    if (!std::isfinite(loss))
      return absl::AbortedError("the validation loss is not finite; try a lower --lr");
    Evaluation evaluation{static_cast<uint64_t>(count), loss / count};
    if (target_) evaluation.metrics["rmse"] = std::sqrt(loss / count);
    if (!target_) evaluation.metrics["accuracy"] = correct / count;
    if (const auto auc = auc_ ? auc_->AreaUnderCurve() : std::nullopt)
      evaluation.metrics["auc"] = *auc;
    return evaluation;
  }

 private:
  const std::optional<Scale> target_;
  const size_t examples_;
  size_t next_;
  std::array<double, 3> totals_{};
  std::optional<AucAccumulator> auc_;
  std::vector<int32_t> labels_;
  std::vector<float> losses_;
  std::vector<float> unused_gradient_;
};

}  // namespace

absl::Status DeclareEvaluation(KVStore& store, const Data& data) {
  if (data.ValidationSource()->size() == 0) return absl::OkStatus();
  return ValidationSums(data, /*first=*/0).Declare(store);
}

absl::StatusOr<std::optional<Evaluation>> Evaluate(Model& model, const ModelContext& context,
                                                   const Data& data,
                                                   const loop::ValidationPart& part) {
  if (!part.index) return ValidationSums(data, /*first=*/0).OverAllWorkers(context.store);
  const std::shared_ptr<const Source> source = data.ValidationSource();
  const DataShard shard{*part.index, part.count, model.scoring_batch()};
  const std::unique_ptr<Batches> batches = model.Prepare(source->InOrder(shard));

  ValidationSums sums(data, shard.RangeOf(source->size()).first);
  std::vector<float> logits(shard.batch_size * context.outputs);
  for (;;) {
    KVTRAIN_ASSIGN(const Batch batch, batches->Next());
    if (batch.examples.empty()) return sums.OverAllWorkers(context.store);
    KVTRAIN_TRY(model.Predict(*batch.data, batch.examples, logits.data()));
    sums.Add(batch, logits.data(), context.outputs);
    context.store.report_progress();
  }
}

}  // namespace kvtrain
