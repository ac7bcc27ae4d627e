#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "kernels/compute.h"
#include "kernels/random.h"
#include "worker/layers/parameter.h"

namespace kvtrain {

// outputs = activation(inputs weight' + bias), for batches of up to `most_rows` rows.
class DenseLayer {
 public:
  // Starts as torch.nn.Linear does: uniform within 1 / sqrt(inputs).
  DenseLayer(Compute& compute, const std::string& name, size_t inputs, size_t outputs,
             Activation activation, size_t most_rows, Random random);

  // `inputs` must stay as it is until Backward has run.
  Matrix Forward(const Matrix& inputs);

  // The caller fills this before Backward, which uses it up.
  float* output_gradient() { return output_gradient_.data(); }

  // Makes the parameters' gradients final, and is the step's last use of their values.
  // `input_gradient` may be null.
  void Backward(float* input_gradient);

  // The weight, then the bias.
  std::array<Parameter, 2>& parameters() { return parameters_; }

 private:
  Matrix Weight() const;
  Matrix Outputs() const;

  Compute* compute_;
  Activation activation_;
  std::array<Parameter, 2> parameters_;
  Matrix inputs_;
  DeviceArray<float> outputs_;
  DeviceArray<float> output_gradient_;
};

}  // namespace kvtrain
