#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/compute.h"
#include "kvstore/kvstore.h"
#include "worker/data/batches/batches.h"
#include "worker/data/dataset.h"

namespace kvtrain {

struct Parameter;

struct NamedTensor {
  std::string name;
  std::vector<uint64_t> shape;
  std::variant<std::vector<float>, std::vector<int64_t>> values;
};

// What a model is built from. The store and the kernels must outlive the model.
struct ModelContext {
  KVStore& store;
  ComputeGroup& computes;
  // Logits for each example: one for two classes or a target, and otherwise one a class.
  size_t outputs;
  size_t max_examples;
  uint64_t seed;
  // For all of the model's tables, which set their own width and first values.
  TableOptions tables = {};
};

// A model whose parameters live in a store. Once its buffers have grown to fit the batches,
// a step allocates nothing.
class Model {
 public:
  virtual ~Model() = default;

  // Step and Predict take only batches that have come through this.
  virtual std::unique_ptr<Batches> Prepare(std::unique_ptr<Batches> batches) const {
    return batches;
  }

  // Pushes the gradient of the batch's mean loss, weighted by its size, and returns the sum of its
  // losses. The new parameters may still be on their way when it returns. `step` seeds dropout.
  virtual absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples,
                                      uint64_t step) = 0;

  // Waits for the last step's parameters.
  virtual absl::Status Settle() = 0;
  // Pulls the current parameters. Training must not go on from `exact` ones.
  virtual absl::Status Refresh(bool exact) = 0;
  // By processor, the running statistics, which steps change on this worker alone.
  virtual std::vector<std::vector<const Parameter*>> Statistics() const { return {}; }

  // The most examples that Predict takes.
  virtual size_t scoring_batch() const = 0;
  // Several threads may call it at once, while nothing else is called.
  virtual absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                               float* logits) = 0;

  // The parameters, as of the last Refresh.
  virtual absl::StatusOr<std::vector<NamedTensor>> Export() = 0;
};

// The first failure of any of the devices.
absl::Status CheckDevices(const ComputeGroup& computes);

// Replaces `values` by their sums over all workers. Doubles count exactly up to 2^53.
absl::Status SumOverWorkers(KVStore& store, const std::string& key, std::span<double> values);

}  // namespace kvtrain
