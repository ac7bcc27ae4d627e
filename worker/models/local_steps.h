// Local steps for the dense parameters of a built-in model. docs/local-steps.md has the method, and
// python/kvtrain/torch/local_updates.py does the same for PyTorch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/optimizer.h"
#include "kvstore/kvstore.h"
#include "worker/models/layers/layer.h"

namespace kvtrain {

struct LocalStepOptions {
  // The steps between two pushes of a parameter's change.
  uint64_t period = 1;
  double outer_lr = 1;
  // It is reached over the first 10 periods.
  double outer_momentum = 0.6;
};

// Runs the optimizer on the worker's own copy of the parameters, which is on the host. They take
// turns to push their change, and the servers step an outer optimizer on the workers' mean. A reply
// is merged a fixed number of steps later, so results do not depend on the network's speed.
class LocalSteps {
 public:
  // The store must outlive it.
  LocalSteps(KVStore& store, const LocalStepOptions& options, const optim::Optimizer& inner,
             const Compression& compression);

  // Takes on a parameter whose key has been declared, and returns the index for it.
  absl::StatusOr<size_t> Add(const Parameter& parameter);
  // The worker's own values.
  const float* values(size_t index) const { return keys_[index].row.data(); }

  // `step` counts all of the run's steps, and is the same on every worker.
  absl::Status BeginStep(uint64_t step, double lr);
  // Steps a parameter with the gradient on `device`, and exchanges it if its turn has come.
  absl::Status Step(size_t index, Device& device, const float* gradient, double weight);

  // Waits for the replies that are under way. The values do not change.
  absl::Status Receive();
  // Exchanges every parameter now, so that the servers have all of this worker's change.
  absl::Status Flush();

  // Gives the worker the servers' values, and restarts its optimizer.
  absl::Status Restart();
  // All that the worker alone has, for a checkpoint. Call Receive first.
  std::string Save() const;
  // Follows the store's load of the same checkpoint.
  absl::Status Restore(std::string_view saved);

 private:
  static constexpr uint64_t kNotDue = UINT64_MAX;

  struct Counters {
    uint64_t inner_steps = 0;
    // The step at which the reply to the last push is merged.
    uint64_t due = kNotDue;
    // The sum of the weights of the steps whose change is yet to be pushed.
    double weight = 0;
  };

  struct Key {
    std::string name;
    Counters counters;
    // The values, followed by the inner optimizer's state.
    std::vector<float> row;
    // The values, less the change that is yet to be pushed.
    std::vector<float> anchor;
    // The servers' values, as of the last reply.
    std::vector<float> reply;
    // It writes to `reply`, and so is destroyed first.
    Future arrival;
  };

  absl::Status SetOuterOptimizer();
  void Push(Key& key, uint64_t due);
  absl::Status Merge(Key& key);

  KVStore& store_;
  const LocalStepOptions options_;
  optim::Optimizer inner_;
  const Compression compression_;
  uint64_t step_ = 0;
  // The outer momentum that the store was given last.
  std::optional<double> momentum_;
  std::deque<Key> keys_;
  std::vector<float> gradient_;
};

}  // namespace kvtrain
