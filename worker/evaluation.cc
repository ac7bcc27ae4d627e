#include "worker/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/run_kernel.h"
#include "kvstore/base/status.h"
#include "worker/data/batches/read_ahead.h"

namespace kvtrain {
namespace {

// One worker's sums over its run of the examples.
class Tally {
 public:
  Tally(const Data& data, size_t outputs, size_t examples, size_t first)
      : target_(data.target),
        outputs_(outputs),
        next_(first),
        scored_(data.classes.size() == 2 ? 2 * examples : 0) {}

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
    if (scored_.empty()) return;
    scored_[next_] = *logits;
    scored_[scored_.size() / 2 + next_++] = label;
  }

  absl::StatusOr<Evaluation> OverAllWorkers(KVStore& store) {
    KVTRAIN_TRY(SumOverWorkers(store, "kvtrain/valid", totals_));
    const auto [count, loss, correct] = totals_;
    if (!std::isfinite(loss))
      return absl::AbortedError("the validation loss is not finite; try a lower --lr");
    Evaluation evaluation{static_cast<uint64_t>(count), loss / count};
    if (target_) evaluation.rmse = std::sqrt(loss / count);
    if (!target_) evaluation.accuracy = correct / count;
    if (scored_.empty()) return evaluation;
    KVTRAIN_TRY(SumOverWorkers(store, "kvtrain/scores", scored_));
    const std::span<const double> scores = std::span(scored_).first(scored_.size() / 2);
    evaluation.auc = AreaUnderCurve(
        scores, std::vector<int32_t>(scored_.begin() + std::ssize(scores), scored_.end()));
    return evaluation;
  }

 private:
  const std::optional<Scale> target_;
  const size_t outputs_;
  size_t next_;
  std::array<double, 3> totals_{};
  // All scores and then all labels. Each worker fills in its own, so their sum gathers them.
  std::vector<double> scored_;
  std::vector<float> unused_gradient_;
};

}  // namespace

std::optional<double> AreaUnderCurve(std::span<const double> scores,
                                     std::span<const int32_t> labels) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return scores[a] < scores[b]; });

  double negatives = 0;
  double positives = 0;
  double wins = 0;
  for (size_t i = 0; i < order.size();) {
    std::array<double, 2> tied{};
    for (const double score = scores[order[i]]; i < order.size() && scores[order[i]] == score;
         ++i) {
      ++tied[labels[order[i]]];
    }
    wins += tied[1] * (negatives + tied[0] / 2);
    negatives += tied[0];
    positives += tied[1];
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return wins / (positives * negatives);
}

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
