#include <algorithm>
#include <array>

#include "kernels/cpu/run_kernel.h"
#include "tests/kernels/devices.h"
#include "tests/kernels/targets.h"

namespace kvtrain {
namespace {

constexpr std::array kActivations = {Activation::kNone, Activation::kRelu, Activation::kSigmoid,
                                     Activation::kTanh};

double Activated(Activation activation, double x) {
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  return activation == Activation::kTanh ? std::tanh(x) : x;
}

double SlopeAt(Activation activation, double x) {
  if (activation == Activation::kRelu) return x > 0 ? 1 : 0;
  if (activation == Activation::kSigmoid) return 1 / (2 + 2 * std::cosh(x));
  return activation == Activation::kTanh ? 1 / (std::cosh(x) * std::cosh(x)) : 1;
}

TEST(Functions, AreWithinAFewRoundingsOfTheTruth) {
  for (int i = 0; i < 20'000; ++i) {
    const auto x = static_cast<float>(86 * std::pow(0.999, i));
    ASSERT_NEAR(ops::ExpOfNegative(-x) / std::exp(-double{x}), 1, 2e-7) << x;
    ASSERT_NEAR(ops::Sigmoid(-x) * (1 + std::exp(double{x})), 1, 3e-7) << x;
    ASSERT_NEAR(ops::Tanh(x) / std::tanh(double{x}), 1, 4e-7) << x;
  }
  EXPECT_EQ(ops::ExpOfNegative(-INFINITY), 0);
  EXPECT_EQ(ops::Sigmoid(INFINITY), 1);
  EXPECT_EQ(ops::Tanh(-INFINITY), -1);
  EXPECT_TRUE(std::isnan(ops::Sigmoid(NAN)) && std::isnan(ops::Tanh(NAN)));
}

class Activations : public OnEveryDevice {
 protected:
  Floats Dropped(const Floats& values, uint64_t key, uint64_t layer, size_t first = 0) {
    float* out = Poisoned(values.size());
    compute_->Run(ops::Dropout{0.25, Put(Ids{key}), layer, first, Put(values), values.size(), out});
    return Get(out, values.size());
  }
};
KVTRAIN_ON_EVERY_DEVICE(Activations);

TEST_P(Activations, MatchDoublesForwardAndBackward) {
  for (const Activation activation : kActivations) {
    for (const size_t count : {0, 1, 31, 33, 129, 1001}) {
      const Floats x = RandomFloats(count, count, 4);
      const Floats slopes = RandomFloats(count, 1);
      Doubles y(count);
      Doubles dx(count);
      for (size_t i = 0; i < count; ++i) {
        y[i] = Activated(activation, x[i]);
        dx[i] = slopes[i] * SlopeAt(activation, x[i]);
      }
      float* out = Poisoned(count);
      float* gradient = Poisoned(count);
      compute_->Run(ops::Activate{activation, Put(x), count, out});
      compute_->Run(ops::ActivationGradient{activation, out, Put(slopes), count, gradient});
      EXPECT_TRUE(Holds(out, y, 2e-7));
      EXPECT_TRUE(Holds(gradient, dx, 1e-6));
    }
  }
}

TEST_P(Activations, AreFusedWithTheBias) {
  constexpr size_t kRows = 3;
  for (const Activation activation : kActivations) {
    for (const size_t columns : {1, 7, 131}) {
      Floats x = RandomFloats(kRows * columns, 1);
      const Floats bias = RandomFloats(columns, 2);
      Doubles y(x.size());
      for (size_t i = 0; i < y.size(); ++i) {
        y[i] = Activated(activation, double{x[i]} + bias[i % columns]);
      }
      x.push_back(NAN);
      float* values = Put(x);
      compute_->Run(ops::AddBias{activation, Put(bias), kRows, columns, values});
      EXPECT_TRUE(Holds(values, y, 5e-7));
    }
  }
}

TEST_P(Activations, ADropoutMaskIsAFunctionOfKeyLayerAndIndex) {
  const Floats values = RandomFloats(20'001, 1);
  const Floats dropped = Dropped(values, 7, 3);
  Doubles expected(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    expected[i] = RandomBits(RandomBits(7, 3), i) < uint64_t{1} << 62 ? 0 : values[i] / 0.75;
  }
  EXPECT_TRUE(Close(dropped, expected, 1e-6));
  EXPECT_NEAR(std::count(dropped.begin(), dropped.end(), 0.0F), 5000, 200);
  EXPECT_TRUE(SameBits(Dropped({values.begin() + 777, values.end()}, 7, 3, 777),
                       {dropped.begin() + 777, dropped.end()}));

  // Independent masks both drop a sixteenth.
  for (const Floats& other : {Dropped(values, 8, 3), Dropped(values, 7, 4)}) {
    size_t both = 0;
    for (size_t i = 0; i < values.size(); ++i) both += dropped[i] == 0 && other[i] == 0 ? 1 : 0;
    EXPECT_NEAR(both, 1250, 120);
  }
}

// Runs `make(input, out)` for some kernels that sum or round a lot.
template <typename Check>
void ForEachDelicateKernel(const Check& check) {
  check([](const float* x, float* out) { return ops::Activate{Activation::kTanh, x, 999, out}; });
  check([](const float* x, float* out) { return ops::Softmax{{9, 111, 1}, x, out}; });
  check([](const float* x, float* out) { return ops::SoftmaxGradient{{3, 111, 3}, x, x, out}; });
}

template <typename Make>
Floats WithoutVectors(const Make& make, const Floats& x) {
  Floats out(x.size());
  const auto kernel = make(x.data(), out.data());
  for (size_t item = 0; item < kernel.Items(); ++item) kernel.template Run<HostWarp>(item);
  return out;
}

TEST_P(Activations, GiveTheBitsOfThePlainLoops) {
  const Floats x = RandomFloats(999, 1, 3);
  ForEachDelicateKernel([&](const auto& make) {
    float* out = Poisoned(x.size());
    compute_->Run(make(Put(x), out));
    EXPECT_TRUE(SameBits(Get(out, x.size()), WithoutVectors(make, x)));
  });
}

class OwnKernels : public OnEveryTarget {};
KVTRAIN_ON_EVERY_TARGET(OwnKernels);

TEST_P(OwnKernels, GiveTheBitsOfThePlainLoops) {
  const Floats x = RandomFloats(999, 1, 3);
  ForEachDelicateKernel([&](const auto& make) {
    Floats out(x.size(), NAN);
    cpu::RunKernel(make(x.data(), out.data()));
    EXPECT_TRUE(SameBits(out, WithoutVectors(make, x)));
  });
}

}  // namespace
}  // namespace kvtrain
