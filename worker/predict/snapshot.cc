#include "worker/predict/snapshot.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"
#include "worker/models/recipes.h"

namespace kvtrain {

absl::StatusOr<std::shared_ptr<const Snapshot>> Snapshot::Create(MappedModel model, Origin origin) {
  const std::shared_ptr<Snapshot> self(new Snapshot(std::move(model), std::move(origin)));
  if (!self->model_.is_built_in()) {
    if (!self->tables().empty()) return self;
    return Invalid("it was not exported by `kvtrain train`, and has no tables");
  }
  KVTRAIN_ASSIGN(self->description_, ModelDescription::FromMetadata(self->model_.metadata));
  KVTRAIN_ASSIGN(std::unique_ptr<Scorer> scorer, self->TakeScorer());
  self->empty_dataset_ = scorer->EmptyDataset();
  self->idle_.push_back(std::move(scorer));
  const std::optional<Schema>& schema = self->description_.schema;
  if (schema && self->empty_dataset_.is_sparse()) self->encoder_.emplace(*schema);
  return self;
}

absl::StatusOr<const MappedTable*> Snapshot::FindTable(const std::string& name) const {
  if (const auto found = tables().find(name); found != tables().end()) return &found->second;
  const auto append_name = [](std::string* out, const auto& table) { out->append(table.first); };
  return Invalid("the model has no table ", Quoted(name), tables().empty() ? "" : ", only ",
                 absl::StrJoin(tables(), ", ", append_name));
}

absl::Status Snapshot::CheckPredicts() const {
  if (model_.is_built_in()) return absl::OkStatus();
  return Invalid("it was not exported by `kvtrain train`, so kvtrain cannot predict with it");
}

absl::StatusOr<std::vector<double>> Snapshot::Predict(const Dataset& data) const {
  std::vector<size_t> examples(data.size());
  std::iota(examples.begin(), examples.end(), 0);
  KVTRAIN_ASSIGN(const std::vector<float> logits, Logits(data, examples));
  const size_t outputs = LogitsFor(description_.classes.size());
  std::vector<double> predictions;
  for (size_t i = 0; i < examples.size(); ++i)
    AppendPrediction(std::span(logits).subspan(i * outputs, outputs), predictions);
  return predictions;
}

absl::StatusOr<std::vector<float>> Snapshot::Logits(const Dataset& data,
                                                    std::span<const size_t> examples) const {
  KVTRAIN_TRY(CheckPredicts());
  KVTRAIN_ASSIGN(std::unique_ptr<Scorer> scorer, TakeScorer());
  const size_t outputs = LogitsFor(description_.classes.size());
  std::vector<float> logits(examples.size() * outputs);
  for (size_t first = 0; first < examples.size(); first += scorer->batch_size()) {
    const size_t count = std::min(scorer->batch_size(), examples.size() - first);
    KVTRAIN_TRY(scorer->Score(data, examples.subspan(first, count), &logits[first * outputs]));
  }
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(scorer));
  return logits;
}

absl::StatusOr<std::unique_ptr<Scorer>> Snapshot::TakeScorer() const {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return Scorer::Create(model_, description_);
  }
  std::unique_ptr<Scorer> scorer = std::move(idle_.back());
  idle_.pop_back();
  return scorer;
}

// Softmax in doubles, so that different logits seldom give the same probability.
void Snapshot::AppendPrediction(std::span<const float> logits, std::vector<double>& out) const {
  if (description_.target) return out.push_back(description_.target->Restore(logits[0]));
  const auto first = std::ssize(out);
  if (logits.size() == 1) out.push_back(0);
  out.insert(out.end(), logits.begin(), logits.end());
  const std::span<double> probabilities(out.begin() + first, out.end());
  const double largest = *std::max_element(probabilities.begin(), probabilities.end());
  double sum = 0;
  for (double& probability : probabilities) sum += probability = std::exp(probability - largest);
  for (double& probability : probabilities) probability /= sum;
}

}  // namespace kvtrain
