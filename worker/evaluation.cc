#include "worker/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kernels/cpu/run_kernel.h"
#include "kvstore/base/status.h"
#include "worker/data/batches/read_ahead.h"
#include "worker/ranking.h"

namespace kvtrain {
namespace {

// One worker's sums over its run of the examples.
class Tally {
 public:
  Tally(const Data& data, size_t outputs, size_t examples, size_t first)
      : target_(data.target), outputs_(outputs), next_(first) {
    if (data.classes.size() == 2) ranking_.emplace(examples);
  }

  void Add(const Dataset& data, size_t example, const float* logits) {
    auto& [count, loss, correct] = totals_;
    count += 1;
    if (target_) {
      loss += std::pow(target_->Restore(*logits) - data.targets[example], 2);
      return;
    }
    const int32_t label = data.labels[example];
    float own_loss = 0;
    unused_gradient_.resize(outputs_);
    cpu::RunKernel(ops::CrossEntropy{logits, 1, outputs_, &label, /*smoothing=*/0, /*scale=*/0,
                                     &own_loss, unused_gradient_.data()});
    const ptrdiff_t guess = outputs_ == 1 ? (*logits > 0 ? 1 : 0)
                                          : std::max_element(logits, logits + outputs_) - logits;
    loss += own_loss;
    correct += guess == label ? 1 : 0;
    if (ranking_) ranking_->Add(next_++, *logits, label);
  }

  absl::StatusOr<Evaluation> OverAllWorkers(KVStore& store) {
    KVTRAIN_TRY(SumOverWorkers(store, "kvtrain/valid", totals_));
    const auto [count, loss, correct] = totals_;
    if (!std::isfinite(loss))
      return absl::AbortedError("the validation loss is not finite; try a lower --lr");
    Evaluation evaluation{static_cast<uint64_t>(count), loss / count};
    if (target_) evaluation.rmse = std::sqrt(loss / count);
    if (!target_) evaluation.accuracy = correct / count;
    if (!ranking_) return evaluation;
    KVTRAIN_TRY(SumOverWorkers(store, "kvtrain/scores", ranking_->cells()));
    evaluation.auc = ranking_->AreaUnderCurve();
    return evaluation;
  }

 private:
  const std::optional<Scale> target_;
  const size_t outputs_;
  size_t next_;
  std::array<double, 3> totals_{};
  std::optional<Ranking> ranking_;
  std::vector<float> unused_gradient_;
};

}  // namespace

absl::StatusOr<Evaluation> Evaluate(Model& model, const ModelContext& context, const Data& data) {
  const std::shared_ptr<const Source> source = data.ValidationSource();
  const Share share{static_cast<size_t>(context.store.rank()),
                    static_cast<size_t>(context.store.num_workers()), model.scoring_batch()};
  std::unique_ptr<Batches> batches = source->InOrder(share);
  if (data.valid.is_sparse()) batches = ReadAhead(std::move(batches), context.computes.size());

  Tally tally(data, context.outputs, source->size(), share.RunOf(source->size()).first);
  std::vector<float> logits(share.batch_size * context.outputs);
  for (;;) {
    KVTRAIN_ASSIGN(const Batch batch, batches->Next());
    if (batch.examples.empty()) return tally.OverAllWorkers(context.store);
    KVTRAIN_TRY(model.Predict(*batch.data, batch.examples, logits.data()));
    for (size_t i = 0; i < batch.examples.size(); ++i)
      tally.Add(*batch.data, batch.examples[i], &logits[i * context.outputs]);
  }
}

}  // namespace kvtrain
