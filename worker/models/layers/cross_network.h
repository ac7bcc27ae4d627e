#pragma once

#include <deque>
#include <vector>

#include "worker/models/layers/mlp.h"

namespace kvtrain {

// The cross layers of DCN-v2, in their low-rank form. Each takes x to x + input * up(down(x)),
// where
// * multiplies elementwise. Their parameters are crossN.down.fc1 and crossN.up.fc1.
class CrossNetwork {
 public:
  CrossNetwork(size_t width, size_t rank, size_t layers, const LayerContext& context);

  // The input must stay as it is until Backward.
  const float* Forward(const float* input, size_t rows);
  // Overwrites `output_gradient`, and adds to `input_gradient`.
  void Backward(float* output_gradient, float* input_gradient);

  void ListParameters(std::vector<const Parameter*>& list) const;

 private:
  struct Cross {
    Mlp down;
    Mlp up;
    DeviceArray<float> output;
    const float* factor = nullptr;
  };

  Compute& compute_;
  const size_t width_;
  std::deque<Cross> layers_;
  DeviceArray<float> wide_gradient_;
  DeviceArray<float> narrow_gradient_;
  const float* input_ = nullptr;
  size_t rows_ = 0;
};

}  // namespace kvtrain
