#include "worker/predict/exported_model.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/job/job_folder.h"
#include "worker/models/recipes.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<ExportedModel>> ExportedModel::Open(const std::string& path) {
  const absl::StatusOr<blob::Entry> found = blob::Stat(path);
  const bool is_folder = found.ok() ? found->is_folder : blob::IsRemote(path);
  const std::string name =
      is_folder ? (std::filesystem::path(path) / job_folder::kModel).string() : path;
  const auto open = [&]() -> absl::StatusOr<std::unique_ptr<ExportedModel>> {
    KVTRAIN_ASSIGN(TensorFile file, TensorFile::Open(name));
    KVTRAIN_TRY(VerifyModel(file));
    KVTRAIN_ASSIGN(ModelDescription description, ModelDescription::FromMetadata(file.metadata()));
    std::unique_ptr<ExportedModel> model(
        new ExportedModel(std::move(file), std::move(description)));
    KVTRAIN_ASSIGN(model->idle_.emplace_back(), Scorer::Create(model->file_, model->description_));
    model->path_ = name;
    model->empty_dataset_ = model->idle_.back()->EmptyDataset();
    return model;
  };
  absl::StatusOr<std::unique_ptr<ExportedModel>> model = open();
  KVTRAIN_TRY(Within(name, model.status()));
  return model;
}

absl::StatusOr<std::vector<double>> ExportedModel::Predict(const Dataset& data) const {
  KVTRAIN_ASSIGN(std::unique_ptr<Scorer> scorer, TakeScorer());
  const size_t outputs = LogitsFor(description_.classes.size());
  std::vector<double> predictions;
  std::vector<size_t> examples;
  std::vector<float> logits;
  for (size_t first = 0; first < data.size(); first += examples.size()) {
    examples.resize(std::min(scorer->batch_size(), data.size() - first));
    std::iota(examples.begin(), examples.end(), first);
    logits.resize(examples.size() * outputs);
    KVTRAIN_TRY(scorer->Score(data, examples, logits.data()));
    for (size_t i = 0; i < examples.size(); ++i)
      AppendPrediction(std::span(logits).subspan(i * outputs, outputs), predictions);
  }
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(scorer));
  return predictions;
}

absl::StatusOr<std::unique_ptr<Scorer>> ExportedModel::TakeScorer() const {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return Scorer::Create(file_, description_);
  std::unique_ptr<Scorer> scorer = std::move(idle_.back());
  idle_.pop_back();
  return scorer;
}

// Softmax in doubles, so that different logits seldom give the same probability.
void ExportedModel::AppendPrediction(std::span<const float> logits,
                                     std::vector<double>& out) const {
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
