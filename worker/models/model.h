#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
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

class LocalSteps;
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
  // Options for all of the model's tables. Each table sets its own width and first values.
  TableOptions tables = {};
  // If set, it steps the dense parameters, and must outlive the model too.
  LocalSteps* local_steps = nullptr;
};

// A model whose parameters live in a store. Once its buffers have grown to fit the batches,
// a step allocates nothing.
class Model {
 public:
  virtual ~Model() = default;

  // Wraps `batches` so that they arrive in the form that Step and Predict need.
  virtual std::unique_ptr<Batches> Prepare(std::unique_ptr<Batches> batches) const {
    return batches;
  }

  // Names the batch that will probably follow that of the next Step, or null. It must last until
  // that Step returns. Results do not depend on it.
  virtual void Expect(const Dataset* /*upcoming*/) {}
  // Says whether the coming steps have examples that no earlier epoch has had.
  virtual void ExpectNewExamples(bool /*are_new*/) {}
  // Pushes the gradient of the batch's mean loss, weighted by its size, and returns the sum of its
  // losses. The new parameters may still be on their way when it returns. `step` seeds dropout.
  virtual absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples,
                                      uint64_t step) = 0;

  // Writes the logits that the last Step gave its `examples` before it learned from them. Only the
  // models of sparse examples have them.
  virtual void ReadLogits(size_t /*examples*/, float* /*logits*/) const {}

  // Waits until the parameters that follow the last step have arrived.
  virtual absl::Status AwaitParameters() = 0;
  // Pulls the current parameters. `exact` gives the servers' own values, bypassing compression;
  // refresh again without it before the next step.
  virtual absl::Status Refresh(bool exact) = 0;
  // Batch norm's running statistics, by processor. Steps change them on this worker alone.
  virtual std::vector<std::vector<const Parameter*>> Statistics() const { return {}; }

  // The most examples that Predict takes.
  virtual size_t scoring_batch() const = 0;
  // Several threads may call it at once, while nothing else is called.
  virtual absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                               float* logits) = 0;

  // The dense parameters, as of the last Refresh.
  virtual absl::StatusOr<std::vector<NamedTensor>> Export() = 0;
  virtual KVStore::Keys DenseKeys() const = 0;
  // Those that the optimizer steps, and the one of TargetStatistics.
  virtual std::vector<Table> Tables() const { return {}; }
  virtual std::optional<Table> StatisticsTable() const { return std::nullopt; }
};

// Returns the first error that any of the devices has had.
absl::Status CheckDevices(const ComputeGroup& computes);

}  // namespace kvtrain
