#include <numeric>

#include "tests/kernels/codec_checks.h"
#include "tests/kernels/devices.h"
#include "worker/evaluation.h"
#include "worker/layers/dense_layer.h"

namespace kvtrain {
namespace {

class Layers : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Layers);

TEST_P(Layers, GradientsMatchFiniteDifferences) {
  constexpr size_t kRows = 3;
  constexpr float kStep = 1e-3;
  Device& device = compute_->device();
  const DeviceArray<float> inputs = Uploaded(device, RandomFloats(kRows * 5, 1));
  const std::array<int32_t, kRows> host_labels = {1, 0, 1};
  const DeviceArray<int32_t> labels(device, kRows);
  device.Upload(host_labels.data(), sizeof(host_labels), labels.data());
  const DeviceArray<float> losses(device, kRows);

  for (const size_t outputs : {1, 4}) {
    DenseLayer hidden(*compute_, "a", 5, 7, Activation::kRelu, kRows, Random(2));
    DenseLayer last(*compute_, "b", 7, outputs, Activation::kNone, kRows, Random(3));
    const auto mean_loss = [&] {
      compute_->CrossEntropy(last.Forward(hidden.Forward({inputs.data(), kRows, 5})), labels.data(),
                             losses.data(), last.output_gradient());
      const Floats each = Downloaded(losses);
      return std::accumulate(each.begin(), each.end(), 0.0) / kRows;
    };
    mean_loss();
    last.Backward(hidden.output_gradient());
    hidden.Backward(nullptr);

    for (DenseLayer* layer : {&hidden, &last}) {
      for (const Parameter& parameter : layer->parameters()) {
        const Floats values = Downloaded(parameter.values);
        std::vector<double> slopes(values.size());
        for (size_t i = 0; i < values.size(); ++i) {
          const auto loss_at = [&](float value) {
            device.Upload(&value, sizeof(value), parameter.values.data() + i);
            return mean_loss();
          };
          slopes[i] = (loss_at(values[i] + kStep) - loss_at(values[i] - kStep)) / (2 * kStep);
          loss_at(values[i]);
        }
        EXPECT_TRUE(Close(Downloaded(parameter.gradient), slopes, 2e-4)) << parameter.name;
        EXPECT_FALSE(Close(slopes, Floats(slopes.size()), 1e-2)) << parameter.name;
      }
    }
  }
}

TEST(AreaUnderCurve, CountsTiesAsHalf) {
  const std::vector<double> scores = {0.1, 0.4, 0.4, 0.8, 0.3};
  EXPECT_EQ(AreaUnderCurve(scores, std::vector{0, 0, 1, 1, 1}), (1.5 + 2 + 1) / 6);
  EXPECT_EQ(AreaUnderCurve(scores, std::vector{1, 1, 1, 1, 1}), std::nullopt);
}

}  // namespace
}  // namespace kvtrain
