#pragma once

#include <optional>
#include <vector>

#include "worker/models/layers/layer.h"
#include "worker/models/model.h"

namespace kvtrain {

// Copies a parameter from its device.
NamedTensor Exported(const Parameter& parameter);

// Dense parameters of which each of a worker's processors has a copy. Only the first copy talks to
// the store; the others send it their gradients and get its values. The copies must outlive it.
class SharedParameters {
 public:
  // By processor, the same parameters in the same order.
  SharedParameters(const ModelContext& context,
                   const std::vector<std::vector<const Parameter*>>& copies);

  absl::Status Declare();
  void AppendKeys(KVStore::Keys& keys) const;
  // Sums the copies' gradients, pushes them, and starts to pull the new values. No call here waits
  // for a GPU: its streams wait for each other. With local steps it steps the values instead, and
  // does wait for the gradients.
  absl::Status Exchange(const PushOptions& options);
  // Starts to pull the current values. With local steps those are the worker's own, unless `exact`.
  void Pull(bool exact);
  // Waits for the values that are being pulled, if any, and gives them to every copy.
  absl::Status Await();

 private:
  struct Key {
    const Parameter* first = nullptr;
    std::vector<float*> values;
    std::vector<float*> gradients;
    std::optional<Future> arrival;
    size_t local_index = 0;
  };

  Tensor ForStore(const DeviceArray<float>& array) const;
  void UploadLocalValues(Key& key);

  KVStore& store_;
  ComputeGroup& group_;
  LocalSteps* const local_steps_;
  std::vector<Key> keys_;
};

}  // namespace kvtrain
