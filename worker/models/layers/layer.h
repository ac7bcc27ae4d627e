#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/ops/compute.h"
#include "kernels/random.h"
#include "worker/models/layers/plan.h"

namespace kvtrain {

struct Parameter {
  // The name and shape that PyTorch's state_dict would have.
  std::string name;
  std::vector<uint64_t> shape;
  DeviceArray<float> values;
  // Empty for a running statistic.
  DeviceArray<float> gradient;
};

// The arguments of a layer's forward and backward passes on one batch. The pointers are to the
// device's memory.
struct Pass {
  size_t rows = 0;
  bool training = true;
  // Dropout's seed, and how many of the batch's examples come before these rows.
  const uint64_t* dropout_seed = nullptr;
  size_t first_row = 0;

  const float* input = nullptr;
  float* output = nullptr;
  // Backward may overwrite it.
  float* output_gradient = nullptr;
  // Null where a dense or convolution layer need not compute it.
  float* input_gradient = nullptr;
};

// A layer only queues work, and keeps nothing on the host from one call to the next. So a GPU can
// replay its passes as a graph.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual void Forward(const Pass& pass) = 0;
  // Follows Forward in training. Makes the parameters' gradients final, and is the step's last use
  // of their values.
  virtual void Backward(const Pass& pass) = 0;

  // The weight and the bias, or nothing.
  std::vector<Parameter> parameters;
  // Batch norm's running mean and variance, or nothing. They may be set between passes.
  std::vector<Parameter> statistics;
};

struct LayerContext {
  Compute& compute;
  size_t max_rows;
  // The layer's index, which gives its dropout a mask of its own.
  uint64_t number;
  // For the initial values, which are distributed as PyTorch's are.
  Random random;
};

std::unique_ptr<Layer> MakeLayer(const LayerPlan& plan, const LayerContext& context);

}  // namespace kvtrain
