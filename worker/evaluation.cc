#include "worker/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/run_kernel.h"
#include "kvstore/base/status.h"

namespace kvtrain {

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

absl::StatusOr<Evaluation> Evaluate(Model& model, const ModelContext& context,
                                    const Dataset& data) {
  const size_t outputs = context.outputs;
  const size_t batch_size = context.most_examples;
  const bool two_classes = outputs == 1;
  std::vector<size_t> examples;
  std::vector<float> logits(batch_size * outputs);
  std::vector<float> losses(batch_size);
  std::vector<float> unused_gradient(logits.size());
  // Each worker fills in its own, so the sum over workers gathers them.
  std::vector<double> scores(two_classes ? data.size() : 0);
  std::array<double, 3> totals{};
  auto& [count, loss, correct] = totals;

  // Batches are dealt whole, so that each is computed alike for any number of workers.
  for (size_t first = context.store.rank() * batch_size; first < data.size();
       first += context.store.num_workers() * batch_size) {
    examples.resize(std::min(batch_size, data.size() - first));
    std::iota(examples.begin(), examples.end(), first);
    KVTRAIN_TRY(model.Predict(data, examples, logits.data()));
    cpu::RunKernel(ops::CrossEntropy{logits.data(), examples.size(), outputs, &data.labels[first],
                                     /*smoothing=*/0, /*scale=*/0, losses.data(),
                                     unused_gradient.data()});
    for (const size_t example : examples) {
      const float* row = &logits[(example - first) * outputs];
      const int32_t label = data.labels[example];
      const ptrdiff_t guess =
          two_classes ? (row[0] > 0 ? 1 : 0) : std::max_element(row, row + outputs) - row;
      count += 1;
      loss += losses[example - first];
      correct += guess == label ? 1 : 0;
      if (two_classes) scores[example] = row[0];
    }
  }

  KVTRAIN_TRY(SumOverWorkers(context.store, "kvtrain/valid", totals));
  if (!std::isfinite(loss)) {
    return absl::AbortedError("the validation loss is not finite; try a lower --lr");
  }
  Evaluation evaluation{static_cast<uint64_t>(count), loss / count, correct / count};
  if (two_classes) {
    KVTRAIN_TRY(SumOverWorkers(context.store, "kvtrain/scores", scores));
    evaluation.auc = AreaUnderCurve(scores, data.labels);
  }
  return evaluation;
}

}  // namespace kvtrain
