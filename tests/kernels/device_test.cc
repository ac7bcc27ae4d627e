#include "tests/kernels/codec_checks.h"
#include "tests/kernels/devices.h"

namespace kvtrain {
namespace {

class Kernels : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Kernels);

TEST_P(Kernels, CodecsGiveTheBytesOfThePlainLoops) { CheckAllCodecs(compute_->device()); }

TEST_P(Kernels, MultiplyInEveryOrientation) {
  constexpr size_t kRows = 5;
  constexpr size_t kInner = 37;
  constexpr size_t kColumns = 19;
  const Floats a = RandomFloats(kRows * kInner, 1);
  const Floats b = RandomFloats(kInner * kColumns, 2);
  const DeviceArray<float> device_a = Uploaded(compute_->device(), a);
  const DeviceArray<float> device_b = Uploaded(compute_->device(), b);
  for (const bool flip_a : {false, true}) {
    for (const bool flip_b : {false, true}) {
      std::vector<double> expected(kRows * kColumns);
      for (size_t i = 0; i < expected.size(); ++i) {
        const size_t row = i / kColumns;
        const size_t column = i % kColumns;
        for (size_t k = 0; k < kInner; ++k) {
          expected[i] += double{a[flip_a ? k * kRows + row : row * kInner + k]} *
                         b[flip_b ? column * kInner + k : k * kColumns + column];
        }
      }
      const DeviceArray<float> out = Uploaded(compute_->device(), Floats(expected.size(), NAN));
      compute_->Multiply(flip_a ? Matrix{device_a.data(), kInner, kRows, true}
                                : Matrix{device_a.data(), kRows, kInner},
                         flip_b ? Matrix{device_b.data(), kColumns, kInner, true}
                                : Matrix{device_b.data(), kInner, kColumns},
                         out.data());
      EXPECT_TRUE(Close(Downloaded(out), expected, 1e-5));
    }
  }
}

TEST_P(Kernels, CrossEntropyHoldsForLargeLogits) {
  Device& device = compute_->device();
  const std::array<int32_t, 2> labels = {1, 0};
  const DeviceArray<int32_t> device_labels(device, 2);
  device.Upload(labels.data(), sizeof(labels), device_labels.data());
  const DeviceArray<float> losses(device, 2);

  const DeviceArray<float> logits = Uploaded(device, {10000, 10000, -10000, 10000});
  const DeviceArray<float> gradient(device, 4);
  compute_->CrossEntropy({logits.data(), 2, 2}, device_labels.data(), losses.data(),
                         gradient.data());
  EXPECT_TRUE(Close(Downloaded(losses), Floats{std::log(2.0F), 20000}, 1e-6));
  EXPECT_TRUE(Close(Downloaded(gradient), Floats{0.25, -0.25, -0.5, 0.5}, 1e-6));

  // As one logit a row, they are 10000 for class 1, which is right, and then wrong.
  compute_->CrossEntropy({logits.data(), 2, 1}, device_labels.data(), losses.data(),
                         gradient.data());
  EXPECT_THAT(Downloaded(losses), ElementsAre(0, 10000));
}

TEST(OpenCompute, NeverFallsBackToTheCpu) {
  EXPECT_ERROR(OpenCompute("cuda:4096", 1), "cannot use device cuda:4096");
  EXPECT_ERROR(OpenCompute("tpu", 1), "unknown device 'tpu'");
}

}  // namespace
}  // namespace kvtrain
