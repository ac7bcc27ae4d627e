#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/models/layers/layer.h"

namespace kvtrain {

// A sequence of dense layers with ReLU between them, named NAME.fc1, NAME.fc2 and so on.
class Mlp {
 public:
  // `sizes` are the input's and then each layer's.
  Mlp(const std::string& name, const std::vector<size_t>& sizes, const LayerContext& context);

  // The input must stay as it is until Backward.
  const float* Forward(const float* input, size_t rows);
  // Leaves `output_gradient` as it is. `input_gradient` may be null.
  void Backward(float* output_gradient, float* input_gradient);

  void ListParameters(std::vector<const Parameter*>& list) const;

 private:
  struct Node {
    std::unique_ptr<Layer> layer;
    DeviceArray<float> output;
    DeviceArray<float> output_gradient;
  };

  Pass PassThrough(size_t node) const;

  std::vector<Node> nodes_;
  const float* input_ = nullptr;
  size_t rows_ = 0;
};

}  // namespace kvtrain
