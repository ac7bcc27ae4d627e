#include <numeric>

#include "tests/support/finite_differences.h"
#include "worker/models/layers/layer_file.h"
#include "worker/models/layers/layer_stack.h"

namespace kvtrain {
namespace {

NetworkPlan PlanOf(const std::string& text, const Shape& input, size_t logits) {
  return Must(LayerFile{"test", text}.Plan(input, logits, 8));
}

Dataset RandomImages(size_t count, const Shape& shape, size_t classes) {
  Dataset data{.width = shape.size(), .shape = shape};
  Random random(5);
  for (size_t i = 0; i < count * data.width; ++i) data.pixels.push_back(random.Below(256));
  for (size_t i = 0; i < count; ++i) data.labels.push_back(static_cast<int32_t>(i % classes));
  return data;
}

class Layers : public OnEveryDevice {
 protected:
  // The outputs are summed with random weights, which are therefore their gradient.
  void CheckLayer(const LayerPlan& plan) {
    constexpr size_t kRows = 3;
    const std::unique_ptr<Layer> layer = MakeLayer(plan, {*compute_, kRows, 0, Random(1)});
    // No step takes one of these across another, or across 0.
    Floats x(kRows * plan.input.size());
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = static_cast<float>(i * 37 % 127) / 32 - 1.984375F;
    }
    const Floats weights = RandomFloats(kRows * plan.output.size(), 2);
    float* input = Put(x);
    const Pass pass{kRows,        true,
                    Put(Ids{9}),  0,
                    input,        Poisoned(weights.size()),
                    Put(weights), Poisoned(x.size())};
    const auto value = [&] {
      layer->Forward(pass);
      const Floats y = Get(pass.output, weights.size());
      return std::inner_product(y.begin(), y.end(), weights.begin(), 0.0, std::plus(),
                                std::multiplies<double>());
    };
    value();
    layer->Backward(pass);

    const auto check = [&](const Floats& gradient, float* values, const std::string& name) {
      const Doubles slopes = FiniteDifferences(device(), values, gradient.size(), value);
      EXPECT_TRUE(Close(gradient, slopes, 1e-3)) << name;
      EXPECT_FALSE(Close(slopes, Floats(slopes.size()), 0.1)) << name;
    };
    check(Get(pass.input_gradient, x.size()), input, "input");
    for (const Parameter& each : layer->parameters) {
      check(Downloaded(each.gradient), each.values.data(), each.name);
    }
  }
};
KVTRAIN_ON_EVERY_DEVICE(Layers);

TEST_P(Layers, EachKindPassesAFiniteDifferenceCheck) {
  for (const std::string layer :
       {"dense { units: 7 }", "dense { units: 7 activation: SIGMOID }",
        "conv { channels: 3 kernel: 3 padding: 1 }",
        "conv { channels: 2 kernel: 2 stride: 2 activation: TANH }", "max_pool { kernel: 2 }",
        "max_pool { kernel: 3 stride: 1 padding: 1 }", "average_pool { kernel: 3 padding: 1 }",
        "batch_norm {}", "batch_norm { activation: TANH }", "dropout { rate: 0.3 }",
        "softmax { axis: 1 }", "softmax { axis: 2 }", "softmax { axis: 3 }", "activation: RELU",
        "activation: SIGMOID", "activation: TANH"}) {
    SCOPED_TRACE(layer);
    CheckLayer(PlanOf("layer { " + layer + " } layer { dense {} }", {2, 5, 3}, 3).layers[0]);
  }
  CheckLayer(PlanOf("layer { batch_norm {} } layer { dense {} }", {7}, 3).layers[0]);
  const LayerPlan flatten =
      PlanOf("layer { dropout {} } layer { dense {} }", {2, 5, 3}, 3).layers[1];
  ASSERT_EQ(flatten.name, "flatten1");
  CheckLayer(flatten);
}

TEST_P(Layers, AWholeNetworksGradientsMatchFiniteDifferences) {
  const Shape shape{2, 6, 5};
  const std::vector<size_t> batch = {4, 0, 2, 1};
  for (const size_t logits : {1, 4}) {
    const Dataset data = RandomImages(5, shape, std::max<size_t>(logits, 2));
    LayerStack network(*compute_,
                       PlanOf(R"(layer { average_pool { kernel: 2 stride: 1 } }
                              layer { batch_norm {} }
                              layer { conv { channels: 3 kernel: 3 activation: TANH } }
                              layer { dropout { rate: 0.25 } }
                              layer { dense { units: 5 activation: SIGMOID } }
                              layer { dense {} }
                              label_smoothing: 0.1)",
                              shape, logits),
                       {}, 8, 1);
    const auto mean_loss = [&] {
      network.Load(data, batch, 7);
      for (size_t stage = 0; stage < network.stages(); ++stage) network.Forward(stage);
      for (size_t stage = network.stages(); stage-- > 0;) network.Backward(stage);
      Floats losses(batch.size());
      network.ReadLosses(losses.data());
      return std::accumulate(losses.begin(), losses.end(), 0.0) / 4;
    };
    ASSERT_EQ(network.stages(), 4);
    for (size_t stage = 0; stage < network.stages(); ++stage) {
      for (const Parameter& each : network.LayerOf(stage).parameters) {
        mean_loss();
        const Floats gradient = Downloaded(each.gradient);
        const Doubles slopes =
            FiniteDifferences(device(), each.values.data(), gradient.size(), mean_loss);
        EXPECT_TRUE(Close(gradient, slopes, 4e-5)) << each.name;
        EXPECT_FALSE(Close(slopes, Floats(slopes.size()), 4e-4)) << each.name;
      }
    }
  }
}

TEST_P(Layers, PredictionUsesTheRunningStatisticsThatWereSetAndNoDropout) {
  const Dataset data{.labels = {0}, .width = 3, .shape = {3}, .pixels = {0, 255, 255}};
  LayerStack network(*compute_,
                     PlanOf("layer { dropout {} } layer { batch_norm { epsilon: 1 } }", {3}, 3), {},
                     1, 1);
  const std::vector<Parameter>& statistics = network.LayerOf(0).statistics;
  statistics[0].values.Upload(Floats{1, -1, 0}.data(), 3);
  statistics[1].values.Upload(Floats{3, 15, 0}.data(), 3);
  network.Load(data, std::vector<size_t>{0}, std::nullopt);
  network.Forward(0);
  Floats logits(3);
  network.ReadLogits(logits.data());
  EXPECT_TRUE(Close(logits, Floats{-0.5, 0.5, 1}, 1e-6));
}

}  // namespace
}  // namespace kvtrain
