#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "tests/kernels/devices.h"

namespace kvtrain {
namespace {

constexpr size_t kBatch = 3;

// A pixel of the input that a window covers, and its place in the window.
struct Tap {
  size_t pixel;
  size_t place;
};

// The taps of each pixel of the output, over a whole batch.
std::vector<std::vector<Tap>> TapsOf(const Shape& input, const Window& window) {
  std::vector<std::vector<Tap>> all;
  const size_t kernel = window.kernel;
  for (size_t image = 0; image < kBatch; ++image) {
    for (size_t top = 0; top + kernel <= input.height + 2 * window.padding; top += window.stride) {
      for (size_t left = 0; left + kernel <= input.width + 2 * window.padding;
           left += window.stride) {
        std::vector<Tap>& taps = all.emplace_back();
        for (size_t place = 0; place < kernel * kernel; ++place) {
          // In the padding these wrap around, or pass the end.
          const size_t y = top + place / kernel - window.padding;
          const size_t x = left + place % kernel - window.padding;
          if (y >= input.height || x >= input.width) continue;
          taps.push_back({(image * input.height + y) * input.width + x, place});
        }
      }
    }
  }
  return all;
}

std::vector<Window> SmallWindows() {
  std::vector<Window> windows;
  for (const size_t kernel : {1, 2, 3}) {
    for (const size_t stride : {1, 2}) {
      // With a kernel of 1, a window could lie wholly in the padding. A layer file refuses that.
      for (size_t padding = 0; padding <= kernel / 2; ++padding) {
        windows.push_back({kernel, stride, padding});
      }
    }
  }
  return windows;
}

testing::Message Named(const Window& window) {
  return testing::Message() << "kernel " << window.kernel << ", stride " << window.stride
                            << ", padding " << window.padding;
}

class Primitives : public OnEveryDevice {
 protected:
  bool UsesCudnn() const { return GetParam() != "cpu"; }

  // cuDNN states neither the order nor the precision in which it sums a batch's statistics.
  double NormTolerance(double on_cpu) const { return UsesCudnn() ? 20 * on_cpu : on_cpu; }

  Primitive::Operands OperandsFor(const Floats& x, const Floats& slopes, const Floats& weight = {},
                                  const Floats& bias = {}) {
    return {.input = Put(x),
            .output = Poisoned(slopes.size()),
            .weight = Put(weight),
            .bias = Put(bias),
            .output_gradient = Put(slopes),
            .input_gradient = Poisoned(x.size()),
            .weight_gradient = Poisoned(weight.size()),
            .bias_gradient = Poisoned(bias.size())};
  }

  void Train(const PrimitiveSpec& spec, const Shape& input, size_t batch,
             const Primitive::Operands& operands) {
    const std::unique_ptr<Primitive> primitive = compute_->Prepare(spec, input, batch);
    primitive->Forward(operands, /*training=*/true);
    primitive->Backward(operands);
    device().Synchronize();
  }

  void CheckConvolution(const Shape& input, const Convolution& spec) {
    const auto windows = TapsOf(input, spec.window);
    const size_t area = spec.window.kernel * spec.window.kernel;
    const Floats x = RandomFloats(kBatch * input.size(), 1);
    const Floats w = RandomFloats(spec.channels * input.channels * area, 2, 0.3);
    const Floats b = RandomFloats(spec.channels, 3);
    const Floats dy = RandomFloats(windows.size() * spec.channels, 4, 0.3);
    Doubles y(dy.size());
    Doubles dx(x.size());
    Doubles dw(w.size());
    Doubles db(b.size());
    for (size_t o = 0; o < y.size(); ++o) {
      const size_t channel = o % spec.channels;
      y[o] = b[channel];
      db[channel] += dy[o];
      for (const Tap& tap : windows[o / spec.channels]) {
        for (size_t c = 0; c < input.channels; ++c) {
          const size_t i = tap.pixel * input.channels + c;
          const size_t k = (channel * input.channels + c) * area + tap.place;
          y[o] += double{x[i]} * w[k];
          dx[i] += double{dy[o]} * w[k];
          dw[k] += double{dy[o]} * x[i];
        }
      }
    }
    const Primitive::Operands at = OperandsFor(x, dy, w, b);
    Train(spec, input, kBatch, at);
    EXPECT_TRUE(Holds(at.output, y, 2e-5));
    EXPECT_TRUE(Holds(at.input_gradient, dx, 2e-5));
    EXPECT_TRUE(Holds(at.weight_gradient, dw, 2e-5));
    EXPECT_TRUE(Holds(at.bias_gradient, db, 2e-5));
  }

  void CheckPooling(const Shape& input, const Pooling& spec, const Floats& x) {
    const auto windows = TapsOf(input, spec.window);
    const auto area = static_cast<double>(spec.window.kernel * spec.window.kernel);
    const Floats dy = RandomFloats(windows.size() * input.channels, 2);
    Doubles y(dy.size());
    Doubles dx(x.size());
    std::vector<bool> is_a_maximum(x.size());
    for (size_t o = 0; o < y.size(); ++o) {
      std::vector<size_t> taken;
      for (const Tap& tap : windows[o / input.channels]) {
        taken.push_back(tap.pixel * input.channels + o % input.channels);
      }
      const bool largest = spec.kind == Pooling::Kind::kMax;
      if (largest) {
        const size_t first = *std::max_element(taken.begin(), taken.end(),
                                               [&](size_t a, size_t b) { return x[a] < x[b]; });
        for (const size_t i : taken) is_a_maximum[i] = is_a_maximum[i] || x[i] == x[first];
        taken = {first};
      }
      for (const size_t i : taken) {
        y[o] += x[i] / (largest ? 1 : area);
        dx[i] += dy[o] / (largest ? 1 : area);
      }
    }
    const Primitive::Operands at = OperandsFor(x, dy);
    Train(spec, input, kBatch, at);
    EXPECT_TRUE(Holds(at.output, y, 1e-6));
    if (!UsesCudnn() || spec.kind != Pooling::Kind::kMax) {
      EXPECT_TRUE(Holds(at.input_gradient, dx, 2e-6));
    }
    if (spec.kind != Pooling::Kind::kMax) return;

    // Whichever of a window's maxima takes its gradient, no other value gets any, and the equal
    // values of an image's channel get the same in all.
    const Floats actual = Get(at.input_gradient, x.size());
    std::map<std::tuple<size_t, size_t, float>, double> excess;
    for (size_t i = 0; i < x.size(); ++i) {
      EXPECT_TRUE(is_a_maximum[i] || actual[i] == 0) << "value " << i;
      excess[{i / input.size(), i % input.channels, x[i]}] += actual[i] - dx[i];
    }
    for (const auto& [equals, amount] : excess) EXPECT_NEAR(amount, 0, 2e-5);
  }

  void CheckBatchNorm(const Shape& input, size_t batch) {
    constexpr BatchNorm kSpec{0.25, 0.01};
    const size_t channels = input.channels;
    const auto n = static_cast<double>(batch * input.pixels());
    Floats x = RandomFloats(batch * input.size(), 1, 2);
    for (float& value : x) value += 3;
    const Floats dy = RandomFloats(x.size(), 2);
    const Floats w = RandomFloats(channels, 3);
    const Floats b = RandomFloats(channels, 4);
    Doubles mean(channels);
    Doubles variance(channels);
    for (size_t i = 0; i < x.size(); ++i) mean[i % channels] += x[i] / n;
    for (size_t i = 0; i < x.size(); ++i) {
      variance[i % channels] += std::pow(x[i] - mean[i % channels], 2) / n;
    }
    const auto deviation = [&](size_t i) { return std::sqrt(variance[i % channels] + 0.01); };
    const auto normal = [&](size_t i) { return (x[i] - mean[i % channels]) / deviation(i); };
    const auto outputs = [&] {
      Doubles y(x.size());
      for (size_t i = 0; i < y.size(); ++i) y[i] = normal(i) * w[i % channels] + b[i % channels];
      return y;
    };
    Doubles dx(x.size());
    Doubles dw(channels);
    Doubles db(channels);
    for (size_t i = 0; i < x.size(); ++i) {
      dw[i % channels] += dy[i] * normal(i);
      db[i % channels] += dy[i];
    }
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t c = i % channels;
      dx[i] = w[c] / deviation(i) * (dy[i] - (db[c] + normal(i) * dw[c]) / n);
    }

    Primitive::Operands at = OperandsFor(x, dy, w, b);
    at.running_mean = Poisoned(channels);
    at.running_variance = Poisoned(channels);
    compute_->Run(ops::Fill{-1, channels, at.running_mean});
    compute_->Run(ops::Fill{2, channels, at.running_variance});
    Train(kSpec, input, batch, at);
    EXPECT_TRUE(Holds(at.output, outputs(), NormTolerance(1e-5)));
    EXPECT_TRUE(Holds(at.input_gradient, dx, NormTolerance(1e-5)));
    EXPECT_TRUE(Holds(at.weight_gradient, dw, NormTolerance(2e-5)));
    EXPECT_TRUE(Holds(at.bias_gradient, db, NormTolerance(2e-5)));

    for (size_t c = 0; c < channels; ++c) {
      mean[c] = n == 1 ? -1 : 0.25 * mean[c] - 0.75;
      variance[c] = n == 1 ? 2 : 0.25 * variance[c] * n / (n - 1) + 1.5;
    }
    at.output = Poisoned(x.size());
    const std::unique_ptr<Primitive> primitive = compute_->Prepare(kSpec, input, batch);
    primitive->Forward(at, /*training=*/false);
    EXPECT_TRUE(Holds(at.output, outputs(), NormTolerance(1e-5)));
    EXPECT_TRUE(Holds(at.running_mean, mean, NormTolerance(1e-6)));
    EXPECT_TRUE(Holds(at.running_variance, variance, NormTolerance(2e-6)));
  }
};
KVTRAIN_ON_EVERY_DEVICE(Primitives);

TEST_P(Primitives, ConvolutionMatchesAPlainLoop) {
  for (const Window& window : SmallWindows()) {
    SCOPED_TRACE(Named(window));
    CheckConvolution({1, 7, 5}, {3, window});
    CheckConvolution({17, 5, 6}, {19, window});
  }
  CheckConvolution({3, 9, 11}, {5, {5, 3, 4}});
}

TEST_P(Primitives, PoolingMatchesAPlainLoopWithTiesAndNegativeInput) {
  for (const Shape& input : {Shape{1, 7, 5}, Shape{19, 5, 6}}) {
    const Floats mixed = RandomFloats(kBatch * input.size(), 1);
    Floats tied_and_negative = mixed;
    for (float& value : tied_and_negative) value = value < 0 ? -2 : -1;
    for (const Window& window : SmallWindows()) {
      SCOPED_TRACE(Named(window));
      for (const Pooling::Kind kind : {Pooling::Kind::kMax, Pooling::Kind::kAverage}) {
        CheckPooling(input, {kind, window}, mixed);
        CheckPooling(input, {kind, window}, tied_and_negative);
      }
    }
  }
}

TEST_P(Primitives, BatchNormWorksOnVectorsAndImagesInTrainingAndEvaluation) {
  CheckBatchNorm({19}, 7);
  CheckBatchNorm({1, 7, 5}, 3);
  CheckBatchNorm({19, 5, 3}, 3);
}

TEST_P(Primitives, BatchNormStaysExactOverManyEqualValues) {
  const Shape input{16, 28, 28};
  Floats x(64 * input.size(), 0.3F);
  std::fill_n(x.begin(), x.size() / 8, 1.7F);
  Primitive::Operands at = OperandsFor(x, x, Floats(16, 1), Floats(16));
  at.running_mean = Put(Floats(16));
  at.running_variance = Put(Floats(16));
  Train(BatchNorm{1, 1e-12}, input, 64, at);
  // The rounding errors of equal values add up, and cuDNN may sum them in float32.
  EXPECT_TRUE(Close(Get(at.output, 16), Doubles(16, std::sqrt(7)), UsesCudnn() ? 2e-3 : 1e-5));
}

TEST_P(Primitives, BatchNormOfOneVectorLeavesTheRunningStatistics) { CheckBatchNorm({5}, 1); }

}  // namespace
}  // namespace kvtrain
