#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/device.h"
#include "kernels/tensor.h"

namespace kvtrain {

struct Parameter {
  Tensor value_tensor() const { return {values.data(), values.size(), values.device()}; }
  ConstTensor gradient_tensor() const {
    return {gradient.data(), gradient.size(), gradient.device()};
  }

  // As PyTorch's state_dict would have them.
  std::string name;
  std::vector<uint64_t> shape;
  DeviceArray<float> values;
  DeviceArray<float> gradient;
};

}  // namespace kvtrain
