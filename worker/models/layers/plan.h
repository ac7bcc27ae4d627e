// A stack of layers as plain data, with every shape worked out.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernels/ops/activations.h"
#include "kernels/ops/primitive.h"

namespace kvtrain {

struct LayerPlan {
  struct Dense {};
  struct Dropout {
    float rate;
  };
  struct Softmax {
    // As PyTorch counts them: 1 is the channels, 2 the height and 3 the width.
    size_t axis;
  };
  // Orders an image's values by channel, as torch.nn.Flatten does.
  struct Flatten {};
  struct OnlyActivation {};

  template <typename Kind>
  bool Is() const {
    return std::holds_alternative<Kind>(kind);
  }

  // The shapes of the weight and the bias, or nothing.
  std::vector<std::vector<uint64_t>> ParameterShapes() const;
  size_t ParameterCount() const;

  // Such as "conv1". It is the prefix of the names of the layer's keys.
  std::string name;
  std::variant<Dense, PrimitiveSpec, Dropout, Softmax, Flatten, OnlyActivation> kind;
  Shape input;
  Shape output;
  // Follows a layer that has parameters, or is the whole of an OnlyActivation.
  Activation activation = Activation::kNone;
};

struct NetworkPlan {
  // A table of the layers, their shapes and their numbers of parameters.
  std::string Summary() const;

  // At least one layer has parameters, and the last gives the logits.
  std::vector<LayerPlan> layers;
  float label_smoothing = 0;
  // The file of layers, in canonical formatting.
  std::string text;
};

// "784", or "16x28x28" with the channels first.
std::string Describe(const Shape& shape);

}  // namespace kvtrain
