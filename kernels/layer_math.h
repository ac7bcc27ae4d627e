// The arithmetic of layers, shared by the CPU and the GPU.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/compute.h"
#include "kernels/portable.h"

namespace kvtrain::plain {

KVTRAIN_PORTABLE float Activate(Activation activation, float input) {
  return activation == Activation::kRelu && input < 0 ? 0 : input;
}

KVTRAIN_PORTABLE float ActivationGradient(Activation activation, float output, float gradient) {
  return activation == Activation::kRelu && output <= 0 ? 0 : gradient;
}

// Returns one example's loss, and writes `scale` times its gradient unless `gradient` is null.
// A single logit is that of class 1 against class 0.
KVTRAIN_PORTABLE float CrossEntropy(const float* logits, size_t count, int32_t label, float scale,
                                    float* gradient) {
  if (count == 1) {
    const auto target = static_cast<float>(label);
    if (gradient != nullptr) gradient[0] = scale * (1 / (1 + expf(-logits[0])) - target);
    return fmaxf(logits[0], 0) - logits[0] * target + log1pf(expf(-fabsf(logits[0])));
  }
  float largest = logits[0];
  for (size_t i = 1; i < count; ++i) largest = logits[i] > largest ? logits[i] : largest;
  float sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const float odds = expf(logits[i] - largest);
    if (gradient != nullptr) gradient[i] = odds;
    sum += odds;
  }
  for (size_t i = 0; gradient != nullptr && i < count; ++i) {
    gradient[i] = scale * (gradient[i] / sum - (i == static_cast<size_t>(label) ? 1.0F : 0.0F));
  }
  return logf(sum) - (logits[label] - largest);
}

}  // namespace kvtrain::plain
