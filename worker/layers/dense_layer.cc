#include "worker/layers/dense_layer.h"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace kvtrain {
namespace {

Parameter UniformParameter(Device& device, std::string name, std::vector<uint64_t> shape,
                           size_t inputs, Random random) {
  std::vector<float> values(
      std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>()));
  const double limit = 1 / std::sqrt(inputs);
  for (float& value : values) value = random.Uniform(limit);
  Parameter parameter{std::move(name), std::move(shape), DeviceArray<float>(device, values.size()),
                      DeviceArray<float>(device, values.size())};
  device.Upload(values.data(), values.size() * sizeof(float), parameter.values.data());
  return parameter;
}

}  // namespace

DenseLayer::DenseLayer(Compute& compute, const std::string& name, size_t inputs, size_t outputs,
                       Activation activation, size_t most_rows, Random random)
    : compute_(&compute),
      activation_(activation),
      parameters_{
          UniformParameter(compute.device(), name + ".weight", {outputs, inputs}, inputs,
                           random.Fork(1)),
          UniformParameter(compute.device(), name + ".bias", {outputs}, inputs, random.Fork(2))},
      outputs_(compute.device(), most_rows * outputs),
      output_gradient_(compute.device(), most_rows * outputs) {}

Matrix DenseLayer::Forward(const Matrix& inputs) {
  inputs_ = inputs;
  compute_->Multiply(inputs, Weight().Transposed(), outputs_.data());
  compute_->BiasForward(activation_, parameters_[1].values.data(), inputs.rows, Weight().rows,
                        outputs_.data());
  return Outputs();
}

void DenseLayer::Backward(float* input_gradient) {
  compute_->BiasBackward(activation_, Outputs(), output_gradient(), parameters_[1].gradient.data());
  const Matrix gradient{output_gradient(), inputs_.rows, Weight().rows};
  if (input_gradient != nullptr) compute_->Multiply(gradient, Weight(), input_gradient);
  compute_->Multiply(gradient.Transposed(), inputs_, parameters_[0].gradient.data());
}

Matrix DenseLayer::Weight() const {
  const Parameter& weight = parameters_[0];
  return {weight.values.data(), weight.shape[0], weight.shape[1]};
}

Matrix DenseLayer::Outputs() const { return {outputs_.data(), inputs_.rows, Weight().rows}; }

}  // namespace kvtrain
