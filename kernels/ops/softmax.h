#pragma once

#include "kernels/ops/functions.h"
#include "kernels/warp.h"

namespace kvtrain::ops {

// One axis of an array, with the products of the sizes before and after it.
struct Axis {
  // Where a line of values along the axis starts. They lie `inner` apart.
  KVTRAIN_PORTABLE size_t StartOf(size_t line) const {
    return line / inner * length * inner + line % inner;
  }

  size_t outer;
  size_t length;
  size_t inner;
};

struct Softmax {
  size_t Items() const { return axis.outer * axis.inner; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t line) const {
    const float* x = input + axis.StartOf(line);
    float* y = out + axis.StartOf(line);
    const size_t step = axis.inner;
    const float largest = LargestOf<Warp>(axis.length, [&](size_t i) { return x[i * step]; });
    Warp::ForEach(axis.length,
                  [&](size_t i) { y[i * step] = ExpOfNegative(x[i * step] - largest); });
    const float sum = SumOf<Warp>(axis.length, [&](size_t i) { return y[i * step]; });
    Warp::ForEach(axis.length, [&](size_t i) { y[i * step] /= sum; });
  }

  Axis axis;
  const float* input;
  float* out;
};

struct SoftmaxGradient {
  size_t Items() const { return axis.outer * axis.inner; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t line) const {
    const size_t start = axis.StartOf(line);
    const auto at = [&](size_t i) { return start + i * axis.inner; };
    const float mean =
        SumOf<Warp>(axis.length, [&](size_t i) { return output[at(i)] * output_gradient[at(i)]; });
    Warp::ForEach(axis.length,
                  [&](size_t i) { out[at(i)] = output[at(i)] * (output_gradient[at(i)] - mean); });
  }

  Axis axis;
  const float* output;
  const float* output_gradient;
  float* out;
};

}  // namespace kvtrain::ops
