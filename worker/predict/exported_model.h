#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "worker/predict/scorer.h"

namespace kvtrain {

// A model.safetensors of `kvtrain train`, ready to predict. Thread-safe.
class ExportedModel {
 public:
  // `path` is the file, or a job's folder. It is read once, to check it against its checksums.
  static absl::StatusOr<std::unique_ptr<ExportedModel>> Open(const std::string& path);

  const std::string& path() const { return path_; }
  const TensorFile& file() const { return file_; }
  const ModelDescription& description() const { return description_; }
  // A dataset with the dimensions that Predict takes, and no examples.
  const Dataset& empty_dataset() const { return empty_dataset_; }

  // For each example in turn, the probability of each class; or for regression one value.
  absl::StatusOr<std::vector<double>> Predict(const Dataset& data) const;

 private:
  ExportedModel(TensorFile file, ModelDescription description)
      : file_(std::move(file)), description_(std::move(description)) {}

  absl::StatusOr<std::unique_ptr<Scorer>> TakeScorer() const;
  void AppendPrediction(std::span<const float> logits, std::vector<double>& out) const;

  const TensorFile file_;
  const ModelDescription description_;
  std::string path_;
  Dataset empty_dataset_;

  // The scorers that no thread is using. A thread that predicts takes one for the while.
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Scorer>> idle_;
};

}  // namespace kvtrain
