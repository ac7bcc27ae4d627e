#include "worker/models/layers/plan.h"

#include <array>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace kvtrain {

std::vector<std::vector<uint64_t>> LayerPlan::ParameterShapes() const {
  const uint64_t outputs = output.channels;
  if (Is<Dense>()) return {{outputs, input.size()}, {outputs}};
  const auto* primitive = std::get_if<PrimitiveSpec>(&kind);
  if (const auto* convolution = std::get_if<Convolution>(primitive)) {
    const size_t kernel = convolution->window.kernel;
    return {{outputs, input.channels, kernel, kernel}, {outputs}};
  }
  if (std::get_if<BatchNorm>(primitive) != nullptr) return {{outputs}, {outputs}};
  return {};
}

size_t LayerPlan::ParameterCount() const {
  size_t count = 0;
  for (const std::vector<uint64_t>& shape : ParameterShapes()) {
    count += std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
  }
  return count;
}

std::string NetworkPlan::Summary() const {
  constexpr std::array kActivations = {"", " + relu", " + sigmoid", " + tanh"};
  std::string text;
  const auto add_row = [&](const std::string& name, const std::string& shape, const auto& count) {
    absl::StrAppendFormat(&text, "%-22s %-14s %10s\n", name, shape, absl::StrCat(count));
  };
  add_row("layer", "output", "parameters");
  add_row("input", Describe(layers.front().input), 0);
  size_t total = 0;
  for (const LayerPlan& layer : layers) {
    const bool named_already = layer.Is<LayerPlan::OnlyActivation>();
    add_row(layer.name + kActivations.at(named_already ? 0 : static_cast<size_t>(layer.activation)),
            Describe(layer.output), layer.ParameterCount());
    total += layer.ParameterCount();
  }
  add_row("total", "", total);
  text.pop_back();
  return text;
}

std::string Describe(const Shape& shape) {
  if (shape.pixels() == 1) return absl::StrCat(shape.channels);
  return absl::StrCat(shape.channels, "x", shape.height, "x", shape.width);
}

}  // namespace kvtrain
