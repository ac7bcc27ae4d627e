#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/predict/snapshot.h"

namespace kvtrain {

// Takes examples one by one, and writes their predictions as CSV in the same order.
class PredictionWriter {
 public:
  using Sink = std::function<absl::Status(std::string_view)>;

  // The `kept` columns come first. The model must outlive it.
  PredictionWriter(const Snapshot& model, std::span<const std::string> kept, Sink sink);

  absl::Status Add(const Example& example, std::span<const absl::string_view> kept);
  absl::Status Add(const Dataset& images);
  // Predicts and writes the examples that are still buffered.
  absl::Status Flush();

 private:
  absl::Status Write(const Dataset& data);

  const Snapshot& model_;
  const Sink sink_;
  Dataset batch_;
  // The kept cells of each buffered example, as CSV.
  std::vector<std::string> line_prefixes_;
  std::string text_;
};

}  // namespace kvtrain
