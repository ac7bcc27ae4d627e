// Activations and dropout. Their outputs may be their inputs.
#pragma once

#include "kernels/ops/functions.h"
#include "kernels/random.h"
#include "kernels/warp.h"

namespace kvtrain {

enum class Activation : uint8_t { kNone, kRelu, kSigmoid, kTanh };

namespace ops {

// Calls use(function, backward), so that the choice is made outside of `use`'s loop.
// backward(y, g) takes gradient g back through the function, given its output y.
template <typename Use>
KVTRAIN_PORTABLE void WithActivation(Activation activation, const Use& use) {
  switch (activation) {
    case Activation::kNone:
      return use([](float x) { return x; }, [](float, float g) { return g; });
    case Activation::kRelu:
      return use([](float x) { return x < 0 ? 0 : x; },
                 [](float y, float g) { return y <= 0 ? 0 : g; });
    case Activation::kSigmoid:
      return use([](float x) { return Sigmoid(x); },
                 [](float y, float g) { return g * y * (1 - y); });
    case Activation::kTanh:
      return use([](float x) { return Tanh(x); }, [](float y, float g) { return g * (1 - y * y); });
  }
}

struct Activate {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    WithActivation(activation, [&](auto function, auto /*backward*/) {
      ForEachInTile<Warp>(tile, count, [&](size_t i) { out[i] = function(input[i]); });
    });
  }

  Activation activation;
  const float* input;
  size_t count;
  float* out;
};

struct ActivationGradient {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    WithActivation(activation, [&](auto /*function*/, auto backward) {
      ForEachInTile<Warp>(tile, count,
                          [&](size_t i) { out[i] = backward(output[i], output_gradient[i]); });
    });
  }

  Activation activation;
  const float* output;
  const float* output_gradient;
  size_t count;
  float* out;
};

// values = activation(values + bias), in each row.
struct AddBias {
  size_t Items() const { return rows * TilesOf(columns); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    float* row = values + item / TilesOf(columns) * columns;
    WithActivation(activation, [&](auto function, auto /*backward*/) {
      ForEachInTile<Warp>(item % TilesOf(columns), columns,
                          [&](size_t i) { row[i] = function(row[i] + bias[i]); });
    });
  }

  Activation activation;
  const float* bias;
  size_t rows;
  size_t columns;
  float* values;
};

// Zeroes a fraction `rate` of the values and scales up the rest. Run on a gradient, it is its own
// backward pass. The mask depends only on `*key`, `layer` and `first + i`.
struct Dropout {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    const uint64_t sequence = RandomBits(*seed, layer);
    const auto min_kept = static_cast<uint32_t>(rate * 0x1p32F);
    const float scale = 1 / (1 - rate);
    ForEachInTile<Warp>(tile, count, [&](size_t i) {
      const auto draw = static_cast<uint32_t>(RandomBits(sequence, first + i) >> 32);
      const float kept = input[i] * scale;
      out[i] = draw < min_kept ? 0 : kept;
    });
  }

  float rate;  // In [0, 1).
  // The seed is in the device's memory, so that a captured graph can be replayed with a new one.
  const uint64_t* seed;
  uint64_t layer;
  size_t first;
  const float* input;
  size_t count;
  float* out;
};

}  // namespace ops
}  // namespace kvtrain
