#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "worker/predict/mapped_model.h"
#include "worker/predict/row_encoder.h"
#include "worker/predict/scorer.h"

namespace kvtrain {

// One version of a model, which never changes: an export, or a checkpoint. Thread-safe.
class Snapshot {
 public:
  struct Origin {
    // The model's file, or the checkpoint's folder.
    std::string path;
    bool is_checkpoint = false;
    // The number of the checkpoint that has these values, or 0 if none is known.
    uint64_t version = 0;
    absl::Time created;
  };

  // Errors do not name the origin.
  static absl::StatusOr<std::shared_ptr<const Snapshot>> Create(MappedModel model, Origin origin);

  const Origin& origin() const { return origin_; }
  const std::map<std::string, MappedTable>& tables() const { return model_.tables; }
  // The error lists the tables that there are.
  absl::StatusOr<const MappedTable*> FindTable(const std::string& name) const;

  // An error for a model that is not built in, which has only its tables.
  absl::Status CheckPredicts() const;
  const ModelDescription& description() const { return description_; }
  // Null unless the model takes columns.
  const RowEncoder* encoder() const { return encoder_ ? &*encoder_ : nullptr; }
  // A dataset with the dimensions that Predict takes, and no examples.
  const Dataset& empty_dataset() const { return empty_dataset_; }
  size_t values_per_prediction() const { return std::max<size_t>(description_.classes.size(), 1); }

  // For each example in turn, the probability of each class; or for regression one value.
  absl::StatusOr<std::vector<double>> Predict(const Dataset& data) const;
  // The outputs from which those come.
  absl::StatusOr<std::vector<float>> Logits(const Dataset& data,
                                            std::span<const size_t> examples) const;

 private:
  Snapshot(MappedModel model, Origin origin)
      : model_(std::move(model)), origin_(std::move(origin)) {}

  absl::StatusOr<std::unique_ptr<Scorer>> TakeScorer() const;
  void AppendPrediction(std::span<const float> logits, std::vector<double>& out) const;

  const MappedModel model_;
  const Origin origin_;
  ModelDescription description_;
  std::optional<RowEncoder> encoder_;
  Dataset empty_dataset_;

  // The scorers that no thread is using. A thread that predicts takes one for the while.
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Scorer>> idle_;
};

}  // namespace kvtrain
