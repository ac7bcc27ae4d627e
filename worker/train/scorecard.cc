#include "worker/train/scorecard.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/run_kernel.h"
#include "worker/metrics/ranking.h"
#include "worker/models/recipes.h"

namespace kvtrain {

Scorecard::Scorecard(const Data& data, size_t examples, size_t first)
    : target_(data.target),
      outputs_(LogitsFor(data.classes.size())),
      next_(first),
      ranked_(data.has_groups ? 3 * examples : 0) {
  if (data.classes.size() == 2) auc_.emplace(examples);
}

void Scorecard::Add(const Batch& batch, const float* logits) {
  const Dataset& data = *batch.data;
  if (!target_) AddClasses(batch, logits);
  for (size_t i = 0; i < batch.examples.size(); ++i, ++next_) {
    const size_t example = batch.examples[i];
    const double weight = data.WeightOf(example);
    totals_[kExamples] += 1;
    totals_[kWeight] += weight;
    if (target_)
      totals_[kLoss] += weight * std::pow(target_->Restore(logits[i]) - data.targets[example], 2);
    if (auc_) auc_->Add(next_, logits[i], data.labels[example], weight);
    if (ranked_.empty()) continue;
    // A double holds 53 bits of the group's hash.
    ranked_[3 * next_] = static_cast<double>(data.groups[example] >> 11);
    ranked_[3 * next_ + 1] = logits[i];
    ranked_[3 * next_ + 2] = target_ ? std::max(data.targets[example], 0.0) : data.labels[example];
  }
}

void Scorecard::AddClasses(const Batch& batch, const float* logits) {
  const size_t rows = batch.examples.size();
  labels_.clear();
  for (const size_t example : batch.examples) labels_.push_back(batch.data->labels[example]);
  losses_.resize(rows);
  unused_gradient_.resize(rows * outputs_);
  cpu::RunKernel(ops::CrossEntropy{logits, rows, outputs_, labels_.data(), /*smoothing=*/0,
                                   /*scale=*/0, losses_.data(), unused_gradient_.data()});
  for (size_t i = 0; i < rows; ++i, logits += outputs_) {
    const ptrdiff_t guess = outputs_ == 1 ? (*logits > 0 ? 1 : 0)
                                          : std::max_element(logits, logits + outputs_) - logits;
    const double weight = batch.data->WeightOf(batch.examples[i]);
    totals_[kLoss] += weight * losses_[i];
    totals_[kCorrect] += guess == labels_[i] ? weight : 0;
  }
}

std::vector<std::pair<std::string, std::span<double>>> Scorecard::sums() {
  std::vector<std::pair<std::string, std::span<double>>> sums;
  if (auc_) sums.emplace_back("scores", auc_->cells());
  if (!ranked_.empty()) sums.emplace_back("ranked", ranked_);
  sums.emplace_back("valid", totals_);
  return sums;
}

Evaluation Scorecard::Result() const {
  Evaluation result{static_cast<uint64_t>(totals_[kExamples]), totals_[kLoss] / totals_[kWeight]};
  if (!std::isfinite(result.loss)) return result;
  const auto set = [&](const char* name, std::optional<double> value) {
    if (value) result.metrics[name] = *value;
  };
  if (target_) set("rmse", std::sqrt(result.loss));
  if (!target_) set("accuracy", totals_[kCorrect] / totals_[kWeight]);
  if (auc_) set("auc", auc_->AreaUnderCurve());
  const GroupRanking ranking = RankWithinGroups(ranked_);
  if (auc_) set("group_auc", ranking.auc);
  set("ndcg", ranking.ndcg);
  return result;
}

}  // namespace kvtrain
