#include "kernels/cpu/update.h"

#include <array>
#include <map>

#include "tests/kernels/targets.h"
#include "tests/support/checks.h"

namespace kvtrain {
namespace {

using Doubles = std::vector<double>;

// The update rules for one value, written out in doubles as their papers and PyTorch give them.
struct PlainRule {
  void operator()(const optim::SGD& o) {
    g += o.weight_decay * w;
    a = t == 1 ? g : o.momentum * a + (1 - o.dampening) * g;
    if (o.momentum != 0) g = o.nesterov ? g + o.momentum * a : a;
    w -= o.lr * g;
  }
  void operator()(const optim::Adam& o) {
    g += o.weight_decay * w;
    Adam(o);
  }
  void operator()(const optim::AdamW& o) {
    w -= o.lr * o.weight_decay * w;
    Adam(o);
  }
  void operator()(const optim::Adagrad& o) { Adagrad(o, std::pow(g + o.weight_decay * w, 2)); }
  void operator()(const optim::RowAdagrad& o) {
    Adagrad(o, sparse ? row_mean_square : std::pow(g + o.weight_decay * w, 2));
  }
  void operator()(const optim::RMSprop& o) {
    g += o.weight_decay * w;
    a = o.alpha * a + (1 - o.alpha) * g * g;
    b = o.alpha * b + (1 - o.alpha) * g;
    c = o.momentum * c + g / (std::sqrt(o.centered ? a - b * b : a) + o.eps);
    w -= o.lr * c;
  }
  void operator()(const optim::Ftrl& o) {
    if (t == 1) a = -w * (o.beta / o.lr + o.l2) - std::copysign(o.l1, w);
    a += g - (std::sqrt(b + g * g) - std::sqrt(b)) / o.lr * w;
    b += g * g;
    w = std::abs(a) <= o.l1
            ? 0
            : (std::copysign(o.l1, a) - a) / ((o.beta + std::sqrt(b)) / o.lr + o.l2);
  }

  template <typename Settings>
  void Adam(const Settings& o) {
    a = o.beta1 * a + (1 - o.beta1) * g;
    b = o.beta2 * b + (1 - o.beta2) * g * g;
    c = o.amsgrad ? std::max(b, c) : b;
    const double root = std::sqrt(1 - std::pow(o.beta2, t));
    const double denominator = sparse ? (std::sqrt(c) + o.eps) / root : std::sqrt(c) / root + o.eps;
    w -= o.lr * a / (1 - std::pow(o.beta1, t)) / denominator;
  }
  template <typename Settings>
  void Adagrad(const Settings& o, double square) {
    a = (t == 1 ? o.initial_accumulator_value : a) + square;
    w -= o.lr / (1 + (t - 1) * o.lr_decay) * (g + o.weight_decay * w) / (std::sqrt(a) + o.eps);
  }

  double w = 0;
  bool sparse = false;
  double g = 0;
  double t = 0;
  double row_mean_square = 0;
  double a = 0;
  double b = 0;
  double c = 0;
};

constexpr uint64_t kSteps = 6;

Doubles RunPlain(const optim::Optimizer& optimizer, size_t width, bool sparse) {
  std::map<std::string, double> settings;
  optim::ForEachSetting(optimizer, [&](const char* name, double value) { settings[name] = value; });
  const double limit = settings["clip_gradient"] == 0 ? INFINITY : settings["clip_gradient"];
  std::vector<PlainRule> rules;
  for (const float value : RandomFloats(width, 0)) rules.push_back({value, sparse});
  for (uint64_t step = 1; step <= kSteps; ++step) {
    const Floats gradient = RandomFloats(width, step);
    double squares = 0;
    for (size_t i = 0; i < width; ++i) {
      rules[i].g = std::clamp(gradient[i] * settings["rescale_grad"], -limit, limit);
      squares += std::pow(rules[i].g + settings["weight_decay"] * rules[i].w, 2);
    }
    for (PlainRule& rule : rules) {
      rule.t = static_cast<double>(step);
      rule.row_mean_square = squares / static_cast<double>(width);
      std::visit(rule, optimizer);
    }
  }
  Doubles values(width);
  for (size_t i = 0; i < width; ++i) values[i] = rules[i].w;
  return values;
}

// Updates two equal rows, which lie side by side.
template <typename T>
std::vector<T> RunKernel(const optim::Optimizer& optimizer, size_t width, bool sparse) {
  const cpu::RowFormat format{width, sizeof(T) == sizeof(double), sparse};
  const size_t stride = width + cpu::StateValues(optimizer, format);
  std::vector<T> memory(2 * stride);
  const Floats first = RandomFloats(width, 0);
  std::copy(first.begin(), first.end(), memory.data());
  std::copy(first.begin(), first.end(), memory.data() + stride);
  const std::array rows = {reinterpret_cast<std::byte*>(memory.data()),
                           reinterpret_cast<std::byte*>(memory.data() + stride)};
  for (uint64_t step = 1; step <= kSteps; ++step) {
    const Floats gradient = RandomFloats(width, step);
    std::vector<T> both(gradient.begin(), gradient.end());
    both.insert(both.end(), gradient.begin(), gradient.end());
    cpu::Update(optimizer, step, format, both.data(), rows);
  }
  EXPECT_TRUE(std::equal(memory.data(), memory.data() + stride, memory.data() + stride));
  memory.resize(width);
  return memory;
}

std::vector<optim::Optimizer> EveryRule() {
  using namespace optim;
  return {
      SGD{.lr = 0.1},
      SGD{.lr = 0.1, .momentum = 0.9, .dampening = 0.2, .weight_decay = 0.1},
      SGD{.lr = 0.1, .momentum = 0.9, .nesterov = true, .rescale_grad = -2, .clip_gradient = 1},
      Adam{.lr = 0.1, .eps = 0.01, .weight_decay = 0.1},
      Adam{.lr = 0.1, .beta2 = 0.5, .amsgrad = true},
      AdamW{.lr = 0.1, .weight_decay = 0.3},
      Adagrad{.lr = 0.1, .lr_decay = 0.2, .weight_decay = 0.1, .initial_accumulator_value = 0.5},
      RowAdagrad{.lr = 0.1, .lr_decay = 0.2, .weight_decay = 0.1, .clip_gradient = 1},
      RMSprop{.weight_decay = 0.1, .momentum = 0.5},
      RMSprop{.alpha = 0.9, .momentum = 0.5, .centered = true},
      Ftrl{.l1 = 0.4, .l2 = 0.2}};
}

class Optimizers : public OnEveryTarget {};
KVTRAIN_ON_EVERY_TARGET(Optimizers);

TEST_P(Optimizers, FollowTheirRules) {
  for (const optim::Optimizer& optimizer : EveryRule()) {
    for (size_t width = 1; width <= 35; ++width) {
      for (const bool sparse : {false, true}) {
        SCOPED_TRACE(testing::Message() << NameOf(optimizer) << " " << width << " " << sparse);
        const Doubles expected = RunPlain(optimizer, width, sparse);
        ASSERT_TRUE(Close(RunKernel<float>(optimizer, width, sparse), expected, 3e-6));
        ASSERT_TRUE(Close(RunKernel<double>(optimizer, width, sparse), expected, 1e-13));
      }
    }
  }
}

TEST_P(Optimizers, GiveTheSameBitsAsTheOldestInstructionSet) {
  for (const optim::Optimizer& optimizer : EveryRule()) {
    hwy::SetSupportedTargetsForTest(GetParam());
    const Floats here = RunKernel<float>(optimizer, 101, true);
    hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
    EXPECT_TRUE(SameBits(here, RunKernel<float>(optimizer, 101, true))) << NameOf(optimizer);
  }
}

TEST_P(Optimizers, IdleMomentumEndsAtZeroAndNotAsASubnormal) {
  Floats row = {0, 1};
  auto* const start = reinterpret_cast<std::byte*>(row.data());
  const float no_gradient = 0;
  for (uint64_t step = 2; step < 1200; ++step) {
    cpu::Update(optim::SGD{.momentum = 0.9}, step, {1}, &no_gradient, {&start, 1});
  }
  EXPECT_EQ(row[1], 0);
}

TEST_P(Optimizers, FtrlKeepsAValueThatHasNoGradientWhateverTheRate) {
  Floats row = {0.75, 0, 0};
  auto* const start = reinterpret_cast<std::byte*>(row.data());
  const float no_gradient = 0;
  for (const double lr : {1.0, 0.5, 0x1p-10}) {
    cpu::Update(optim::Ftrl{.lr = lr, .l1 = 0.25}, 1, {1}, &no_gradient, {&start, 1});
    EXPECT_EQ(row[0], 0.75);
  }
}

TEST(OptimizerSettings, MistakesAreNamed) {
  EXPECT_EQ(optim::FindInvalidSetting(optim::Adam{.beta2 = 1}),
            "Adam's beta2 must be below 1, not 1");
  EXPECT_EQ(optim::FindInvalidSetting(optim::SGD{.lr = -1}), "SGD's lr must be at least 0, not -1");
  EXPECT_EQ(optim::FindInvalidSetting(optim::Ftrl{.l1 = INFINITY}),
            "Ftrl's l1 must be finite, not inf");
  EXPECT_NE(optim::FindInvalidSetting(optim::SGD{.nesterov = true}), std::nullopt);
  for (const optim::Optimizer& valid : EveryRule())
    EXPECT_EQ(FindInvalidSetting(valid), std::nullopt);
}

}  // namespace
}  // namespace kvtrain
