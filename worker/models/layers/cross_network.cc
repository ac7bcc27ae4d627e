#include "worker/models/layers/cross_network.h"

#include "absl/strings/str_cat.h"

namespace kvtrain {

CrossNetwork::CrossNetwork(size_t width, size_t rank, size_t layers, const LayerContext& context)
    : compute_(context.compute),
      width_(width),
      wide_gradient_(compute_.device(), context.max_rows * width),
      narrow_gradient_(compute_.device(), context.max_rows * rank) {
  for (size_t i = 1; i <= layers; ++i) {
    const auto dense = [&](const char* name, size_t from, size_t to, uint64_t purpose) {
      return Mlp(absl::StrCat("cross", i, ".", name), {from, to},
                 {compute_, context.max_rows, 0, context.random.Fork(purpose)});
    };
    layers_.push_back({dense("down", width, rank, 2 * i), dense("up", rank, width, 2 * i + 1),
                       DeviceArray<float>(compute_.device(), context.max_rows * width)});
  }
}

const float* CrossNetwork::Forward(const float* input, size_t rows) {
  input_ = input;
  rows_ = rows;
  const float* last = input;
  for (Cross& layer : layers_) {
    layer.factor = layer.up.Forward(layer.down.Forward(last, rows), rows);
    compute_.Run(ops::MultiplyAdd{input, layer.factor, last, rows * width_, layer.output.data()});
    last = layer.output.data();
  }
  return last;
}

void CrossNetwork::Backward(float* output_gradient, float* input_gradient) {
  const size_t count = rows_ * width_;
  for (size_t i = layers_.size(); i-- > 0;) {
    Cross& layer = layers_[i];
    compute_.Run(
        ops::MultiplyAdd{output_gradient, layer.factor, input_gradient, count, input_gradient});
    compute_.Run(ops::MultiplyAdd{output_gradient, input_, nullptr, count, wide_gradient_.data()});
    layer.up.Backward(wide_gradient_.data(), narrow_gradient_.data());
    layer.down.Backward(narrow_gradient_.data(), wide_gradient_.data());
    compute_.Run(ops::Accumulate{wide_gradient_.data(), count, output_gradient});
  }
  compute_.Run(ops::Accumulate{output_gradient, count, input_gradient});
}

void CrossNetwork::ListParameters(std::vector<const Parameter*>& list) const {
  for (const Cross& layer : layers_) {
    layer.down.ListParameters(list);
    layer.up.ListParameters(list);
  }
}

}  // namespace kvtrain
