// Predictions from one version of a trained model, on the CPU. Link kvtrain::predictor.
//
// Threads: all calls may come from several threads at once, and each computes on its own.
// Memory: files are mapped, not read. They may be removed or replaced by a rename while they are
// open, but not changed in place.
// Failure: a wrong argument gives InvalidArgument, and leaves the predictor usable.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

class Snapshot;

class Predictor {
 public:
  // For each example in turn, the probability of each of classes(); or for regression one value.
  using Predictions = absl::StatusOr<std::vector<double>>;
  // A cell for each of columns(), as a file would spell it, in UTF-8. A number like "1,234" has
  // the decimal mark that its column had in training.
  using Row = std::vector<std::string>;
  // A text is read as in a Row, and std::monostate and NaN are missing. 41, 41.0 and "41" are one
  // category. A bool is 1 or 0 in a column of numbers, and otherwise "true" or "false".
  using Cell =
      std::variant<std::monostate, bool, int64_t, uint64_t, float, double, std::string_view>;
  using Features = std::vector<std::pair<uint64_t, float>>;

  // `path` is a model.safetensors, a checkpoint, a folder of those, or a job's folder. Of a job it
  // takes the exported model or, until there is one, the newest checkpoint that is intact. A model
  // that is not from `kvtrain train` has only its tables.
  static absl::StatusOr<Predictor> open(const std::string& path);

  // The number of the checkpoint that has these values, or 0 for a model's file alone.
  uint64_t version() const;
  // As the training data spelled them. Empty for regression.
  const std::vector<std::string>& classes() const;
  // In lower case. Empty unless the model was trained on a table.
  std::vector<std::string> columns() const;
  // The place in columns() of a name in any case and Unicode form.
  std::optional<size_t> find_column(std::string_view name) const;

  // The one that fits the training data: a table, as rows or as their cells one after another;
  // LibSVM; or IDX images one after another.
  Predictions predict(std::span<const Row> rows) const;
  Predictions predict(std::span<const Cell> cells) const;
  Predictions predict(std::span<const Features> examples) const;
  Predictions predict(std::span<const uint8_t> images) const;

  // The embedding tables, with the number of values in a row of each.
  std::map<std::string, size_t> tables() const;
  // The ids' rows, one after another. An id that training never stored has zeros.
  absl::StatusOr<std::vector<float>> lookup(const std::string& table,
                                            std::span<const uint64_t> ids) const;

 private:
  explicit Predictor(std::shared_ptr<const Snapshot> model) : model_(std::move(model)) {}

  std::shared_ptr<const Snapshot> model_;
};

}  // namespace kvtrain
