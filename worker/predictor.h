// Predictions from a model that `kvtrain train` exported, on the CPU. Link kvtrain::predictor.
//
// Threads: all calls may come from several threads at once, and each computes on its own.
// Memory: the file is mapped, not read, so it must not be changed in place while it is open.
// Failure: a wrong argument gives InvalidArgument, and leaves the predictor usable.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

class ExportedModel;

class Predictor {
 public:
  // For each example in turn, the probability of each of classes(); or for regression one value.
  using Predictions = absl::StatusOr<std::vector<double>>;
  // A cell for each of columns(), as a file would spell it, in UTF-8. A number like "1,234" has
  // the decimal mark that its column had in training.
  using Row = std::vector<std::string>;
  using Features = std::vector<std::pair<uint64_t, float>>;

  // `path` is a model.safetensors, or the job's folder.
  static absl::StatusOr<Predictor> open(const std::string& path);

  // As the training data spelled them. Empty for regression.
  const std::vector<std::string>& classes() const;
  // In lower case. Empty unless the model was trained on a table.
  std::vector<std::string> columns() const;

  // The one that fits the training data: a table, LibSVM, or IDX images one after another.
  Predictions predict(std::span<const Row> rows) const;
  Predictions predict(std::span<const Features> examples) const;
  Predictions predict(std::span<const uint8_t> images) const;

 private:
  explicit Predictor(std::shared_ptr<const ExportedModel> model) : model_(std::move(model)) {}

  std::shared_ptr<const ExportedModel> model_;
};

}  // namespace kvtrain
