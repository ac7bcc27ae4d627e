#include "worker/models/layers/layer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

namespace kvtrain {
namespace {

class PlannedLayer : public Layer {
 public:
  PlannedLayer(LayerPlan plan, const LayerContext& context)
      : compute_(context.compute), plan_(std::move(plan)) {}

 protected:
  size_t Outputs(const Pass& pass) const { return pass.rows * plan_.output.size(); }

  Parameter Make(const char* name, const std::vector<uint64_t>& shape, bool trained,
                 const std::function<float()>& initial_value) const {
    std::vector<float> values(
        std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>()));
    std::generate(values.begin(), values.end(), initial_value);
    Parameter parameter{plan_.name + "." + name, shape,
                        DeviceArray<float>(compute_.device(), values.size()),
                        DeviceArray<float>(compute_.device(), trained ? values.size() : 0)};
    parameter.values.Upload(values.data(), values.size());
    return parameter;
  }

  // Initializes them within 1 / sqrt(fan-in), as PyTorch does.
  void AddUniformParameters(const Random& random) {
    const std::vector<std::vector<uint64_t>> shapes = plan_.ParameterShapes();
    const size_t inputs = plan_.ParameterCount() / plan_.output.channels - 1;
    const double limit = 1 / std::sqrt(inputs);
    for (const size_t i : {0, 1}) {
      Random own = random.Fork(i + 1);
      parameters.push_back(
          Make(i == 0 ? "weight" : "bias", shapes[i], true, [&] { return own.Uniform(limit); }));
    }
  }

  void TakeGradientThroughActivation(const Pass& pass) {
    if (plan_.activation == Activation::kNone) return;
    compute_.Run(ops::ActivationGradient{plan_.activation, pass.output, pass.output_gradient,
                                         Outputs(pass), pass.output_gradient});
  }

  Compute& compute_;
  const LayerPlan plan_;
};

// output = activation(input weight' + bias)
class DenseLayer final : public PlannedLayer {
 public:
  DenseLayer(const LayerPlan& plan, const LayerContext& context)
      : PlannedLayer(plan, context), ones_(compute_.device(), context.max_rows) {
    AddUniformParameters(context.random);
    compute_.Run(ops::Fill{1, ones_.size(), ones_.data()});
  }

  void Forward(const Pass& pass) override {
    compute_.Multiply(Input(pass), Weight().Transposed(), pass.output);
    compute_.Run(ops::AddBias{plan_.activation, parameters[1].values.data(), pass.rows,
                              plan_.output.channels, pass.output});
  }

  void Backward(const Pass& pass) override {
    TakeGradientThroughActivation(pass);
    const Matrix gradient{pass.output_gradient, pass.rows, plan_.output.channels};
    if (pass.input_gradient != nullptr) compute_.Multiply(gradient, Weight(), pass.input_gradient);
    compute_.Multiply(gradient.Transposed(), Input(pass), parameters[0].gradient.data());
    compute_.Multiply({ones_.data(), 1, pass.rows}, gradient, parameters[1].gradient.data());
  }

 private:
  Matrix Input(const Pass& pass) const { return {pass.input, pass.rows, plan_.input.size()}; }
  Matrix Weight() const {
    return {parameters[0].values.data(), plan_.output.channels, plan_.input.size()};
  }

  const DeviceArray<float> ones_;
};

// Convolution, pooling or batch norm.
class PrimitiveLayer final : public PlannedLayer {
 public:
  PrimitiveLayer(const LayerPlan& plan, const LayerContext& context)
      : PlannedLayer(plan, context), spec_(std::get<PrimitiveSpec>(plan.kind)) {
    if (std::holds_alternative<Convolution>(spec_)) AddUniformParameters(context.random);
    if (std::holds_alternative<BatchNorm>(spec_)) {
      const std::vector<uint64_t> shape = {plan.output.channels};
      parameters.push_back(Make("weight", shape, true, [] { return 1.0F; }));
      parameters.push_back(Make("bias", shape, true, [] { return 0.0F; }));
      statistics.push_back(Make("running_mean", shape, false, [] { return 0.0F; }));
      statistics.push_back(Make("running_var", shape, false, [] { return 1.0F; }));
    }
    // Prepared now, so that a device that cannot run it says so before training starts.
    PrimitiveFor(context.max_rows);
  }

  void Forward(const Pass& pass) override {
    PrimitiveFor(pass.rows).Forward(OperandsOf(pass), pass.training);
    if (plan_.activation == Activation::kNone) return;
    compute_.Run(ops::Activate{plan_.activation, pass.output, Outputs(pass), pass.output});
  }

  void Backward(const Pass& pass) override {
    TakeGradientThroughActivation(pass);
    PrimitiveFor(pass.rows).Backward(OperandsOf(pass));
  }

 private:
  // Only last batches are short, so there are few sizes.
  Primitive& PrimitiveFor(size_t rows) {
    std::unique_ptr<Primitive>& primitive = primitives_[rows];
    if (!primitive) primitive = compute_.Prepare(spec_, plan_.input, rows);
    return *primitive;
  }

  Primitive::Operands OperandsOf(const Pass& pass) const {
    Primitive::Operands operands{.input = pass.input,
                                 .output = pass.output,
                                 .output_gradient = pass.output_gradient,
                                 .input_gradient = pass.input_gradient};
    if (!parameters.empty()) {
      operands.weight = parameters[0].values.data();
      operands.bias = parameters[1].values.data();
      operands.weight_gradient = parameters[0].gradient.data();
      operands.bias_gradient = parameters[1].gradient.data();
    }
    if (!statistics.empty()) {
      operands.running_mean = statistics[0].values.data();
      operands.running_variance = statistics[1].values.data();
    }
    return operands;
  }

  const PrimitiveSpec spec_;
  std::map<size_t, std::unique_ptr<Primitive>> primitives_;
};

class DropoutLayer final : public PlannedLayer {
 public:
  DropoutLayer(const LayerPlan& plan, const LayerContext& context)
      : PlannedLayer(plan, context), number_(context.number) {}

  void Forward(const Pass& pass) override {
    if (pass.training) return Mask(pass, pass.input, pass.output);
    compute_.device().Copy(pass.input, Outputs(pass) * sizeof(float), pass.output);
  }

  void Backward(const Pass& pass) override {
    Mask(pass, pass.output_gradient, pass.input_gradient);
  }

 private:
  void Mask(const Pass& pass, const float* from, float* to) {
    compute_.Run(ops::Dropout{std::get<LayerPlan::Dropout>(plan_.kind).rate, pass.dropout_seed,
                              number_, pass.first_row * plan_.output.size(), from, Outputs(pass),
                              to});
  }

  const uint64_t number_;
};

class SoftmaxLayer final : public PlannedLayer {
 public:
  using PlannedLayer::PlannedLayer;

  void Forward(const Pass& pass) override {
    compute_.Run(ops::Softmax{AxisOf(pass), pass.input, pass.output});
  }

  void Backward(const Pass& pass) override {
    compute_.Run(
        ops::SoftmaxGradient{AxisOf(pass), pass.output, pass.output_gradient, pass.input_gradient});
  }

 private:
  ops::Axis AxisOf(const Pass& pass) const {
    const auto [channels, height, width] = plan_.input;
    const size_t axis = std::get<LayerPlan::Softmax>(plan_.kind).axis;
    if (axis == 2) return {pass.rows, height, width * channels};
    if (axis == 3) return {pass.rows * height, width, channels};
    return {pass.rows * height * width, channels, 1};
  }
};

class FlattenLayer final : public PlannedLayer {
 public:
  using PlannedLayer::PlannedLayer;

  void Forward(const Pass& pass) override {
    compute_.Run(ops::Transpose{pass.input, pass.rows, plan_.input.pixels(), plan_.input.channels,
                                pass.output});
  }

  void Backward(const Pass& pass) override {
    compute_.Run(ops::Transpose{pass.output_gradient, pass.rows, plan_.input.channels,
                                plan_.input.pixels(), pass.input_gradient});
  }
};

class ActivationLayer final : public PlannedLayer {
 public:
  using PlannedLayer::PlannedLayer;

  void Forward(const Pass& pass) override {
    compute_.Run(ops::Activate{plan_.activation, pass.input, Outputs(pass), pass.output});
  }

  void Backward(const Pass& pass) override {
    compute_.Run(ops::ActivationGradient{plan_.activation, pass.output, pass.output_gradient,
                                         Outputs(pass), pass.input_gradient});
  }
};

}  // namespace

std::unique_ptr<Layer> MakeLayer(const LayerPlan& plan, const LayerContext& context) {
  if (plan.Is<LayerPlan::Dense>()) return std::make_unique<DenseLayer>(plan, context);
  if (plan.Is<PrimitiveSpec>()) return std::make_unique<PrimitiveLayer>(plan, context);
  if (plan.Is<LayerPlan::Dropout>()) return std::make_unique<DropoutLayer>(plan, context);
  if (plan.Is<LayerPlan::Softmax>()) return std::make_unique<SoftmaxLayer>(plan, context);
  if (plan.Is<LayerPlan::Flatten>()) return std::make_unique<FlattenLayer>(plan, context);
  return std::make_unique<ActivationLayer>(plan, context);
}

}  // namespace kvtrain
