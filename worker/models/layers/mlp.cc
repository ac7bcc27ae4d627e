#include "worker/models/layers/mlp.h"

#include "absl/strings/str_cat.h"

namespace kvtrain {

Mlp::Mlp(const std::string& name, const std::vector<size_t>& sizes, const LayerContext& context) {
  Device& device = context.compute.device();
  for (size_t i = 1; i < sizes.size(); ++i) {
    const LayerPlan plan{absl::StrCat(name, ".fc", i),
                         LayerPlan::Dense{},
                         {sizes[i - 1]},
                         {sizes[i]},
                         i + 1 < sizes.size() ? Activation::kRelu : Activation::kNone};
    const size_t values = context.max_rows * sizes[i];
    nodes_.push_back(
        {MakeLayer(plan, {context.compute, context.max_rows, i, context.random.Fork(i)}),
         DeviceArray<float>(device, values), DeviceArray<float>(device, values)});
  }
}

const float* Mlp::Forward(const float* input, size_t rows) {
  input_ = input;
  rows_ = rows;
  for (size_t i = 0; i < nodes_.size(); ++i) nodes_[i].layer->Forward(PassThrough(i));
  return nodes_.back().output.data();
}

void Mlp::Backward(float* output_gradient, float* input_gradient) {
  for (size_t i = nodes_.size(); i-- > 0;) {
    Pass pass = PassThrough(i);
    if (i + 1 == nodes_.size()) pass.output_gradient = output_gradient;
    pass.input_gradient = i == 0 ? input_gradient : nodes_[i - 1].output_gradient.data();
    nodes_[i].layer->Backward(pass);
  }
}

void Mlp::ListParameters(std::vector<const Parameter*>& list) const {
  for (const Node& node : nodes_) {
    for (const Parameter& parameter : node.layer->parameters) list.push_back(&parameter);
  }
}

Pass Mlp::PassThrough(size_t node) const {
  return {.rows = rows_,
          .input = node == 0 ? input_ : nodes_[node - 1].output.data(),
          .output = nodes_[node].output.data(),
          .output_gradient = nodes_[node].output_gradient.data()};
}

}  // namespace kvtrain
