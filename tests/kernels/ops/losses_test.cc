#include <algorithm>
#include <numeric>

#include "tests/kernels/devices.h"

namespace kvtrain {
namespace {

Doubles SoftmaxOf(Doubles x) {
  const double largest = *std::max_element(x.begin(), x.end());
  for (double& value : x) value = std::exp(value - largest);
  const double sum = std::accumulate(x.begin(), x.end(), 0.0);
  for (double& value : x) value /= sum;
  return x;
}

class Losses : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Losses);

TEST_P(Losses, SoftmaxWorksOnAnyAxis) {
  // Of an array of 3 x 37 x 5.
  for (const ops::Axis axis : {ops::Axis{1, 3, 185}, ops::Axis{3, 37, 5}, ops::Axis{111, 5, 1}}) {
    const Floats x = RandomFloats(555, 1, 3);
    const Floats slopes = RandomFloats(555, 2);
    Doubles y(555);
    Doubles dx(555);
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t place = i / axis.inner % axis.length;
      const auto neighbour = [&](size_t k) { return i + (k - place) * axis.inner; };
      Doubles line(axis.length);
      for (size_t k = 0; k < line.size(); ++k) line[k] = x[neighbour(k)];
      line = SoftmaxOf(line);
      y[i] = line[place];
      for (size_t k = 0; k < line.size(); ++k) {
        dx[i] += slopes[neighbour(k)] * line[k] * ((k == place ? 1 : 0) - line[place]);
      }
    }
    float* out = Poisoned(555);
    float* gradient = Poisoned(555);
    compute_->Run(ops::Softmax{axis, Put(x), out});
    compute_->Run(ops::SoftmaxGradient{axis, out, Put(slopes), gradient});
    EXPECT_TRUE(Holds(out, y, 3e-7));
    EXPECT_TRUE(Holds(gradient, dx, 1e-6));
  }
}

TEST_P(Losses, SoftmaxHoldsFromTenThousandOn) {
  float* out = Poisoned(4);
  compute_->Run(ops::Softmax{{1, 4, 1}, Put(Floats{10000, 10001, 10002, 10003}), out});
  EXPECT_TRUE(Holds(out, SoftmaxOf({0, 1, 2, 3}), 1e-7));
}

TEST_P(Losses, CrossEntropyMatchesDoublesWithAndWithoutSmoothing) {
  constexpr size_t kRows = 7;
  for (const size_t columns : {1, 3, 33, 1001}) {
    for (const float smoothing : {0.0F, 0.1F}) {
      const Floats x = RandomFloats(kRows * columns, columns, 2);
      const size_t classes = std::max<size_t>(columns, 2);
      std::vector<int32_t> labels;
      Doubles losses(kRows);
      Doubles slopes;
      for (size_t row = 0; row < kRows; ++row) {
        labels.push_back(static_cast<int32_t>((classes - 1 + row * 5) % classes));
        // A single logit stands against one of 0.
        Doubles logits(classes - columns);
        logits.insert(logits.end(), &x[row * columns], &x[row * columns] + columns);
        const Doubles chances = SoftmaxOf(logits);
        for (size_t k = 0; k < classes; ++k) {
          const double target = smoothing / static_cast<double>(classes) +
                                (static_cast<int32_t>(k) == labels.back() ? 1.0 - smoothing : 0);
          losses[row] -= target * std::log(chances[k]);
          if (k >= classes - columns) slopes.push_back((chances[k] - target) / 4);
        }
      }
      float* out = Poisoned(kRows);
      float* gradient = Poisoned(x.size());
      compute_->Run(
          ops::CrossEntropy{Put(x), kRows, columns, Put(labels), smoothing, 0.25, out, gradient});
      EXPECT_TRUE(Holds(out, losses, 3e-6)) << columns;
      EXPECT_TRUE(Holds(gradient, slopes, 1e-7)) << columns;
    }
  }
}

TEST_P(Losses, CrossEntropyHoldsForLargeLogits) {
  const int32_t* labels = Put(std::vector<int32_t>{1, 0});
  const float* logits = Put(Floats{10000, 10000, -10000, 10000});
  float* losses = Poisoned(2);
  float* gradient = Poisoned(4);
  compute_->Run(ops::CrossEntropy{logits, 2, 2, labels, 0, 0.5, losses, gradient});
  EXPECT_TRUE(Holds(losses, {std::log(2.0), 20000}, 1e-6));
  EXPECT_TRUE(Holds(gradient, {0.25, -0.25, -0.5, 0.5}, 1e-6));

  // As one logit a row, they are 10000 for class 1, which is right, and then wrong.
  compute_->Run(ops::CrossEntropy{logits, 2, 1, labels, 0, 0.5, losses, gradient});
  EXPECT_TRUE(Holds(losses, {0, 10000}, 0));
}

TEST_P(Losses, ANanAmongTheLogitsShowsInTheLoss) {
  float* losses = Poisoned(1);
  compute_->Run(ops::Fill{0, 1, losses});
  compute_->Run(ops::CrossEntropy{Put(Floats{1, NAN, 2}), 1, 3, Put(std::vector<int32_t>{0}), 0, 1,
                                  losses, Poisoned(3)});
  EXPECT_TRUE(std::isnan(Get(losses, 1)[0]));
}

TEST_P(Losses, PointwiseOnesMatchDoubles) {
  using Kind = ops::PointwiseLoss::Kind;
  const auto loss = [](Kind kind, double x, double target) {
    const double gap = std::abs(x - target);
    if (kind == Kind::kLogistic) return std::log(1 + std::exp(x)) - x * target;
    if (kind == Kind::kSquared) return gap * gap;
    if (kind == Kind::kL1) return gap;
    return gap < 1 ? gap * gap / 2 : gap - 0.5;
  };
  Floats x = RandomFloats(131, 1);
  const Floats targets = RandomFloats(131, 2, 0.5);
  x[5] = targets[5];
  for (const Kind kind : {Kind::kLogistic, Kind::kSquared, Kind::kL1, Kind::kSmoothL1}) {
    Doubles losses;
    Doubles slopes;
    for (size_t i = 0; i < x.size(); ++i) {
      losses.push_back(loss(kind, x[i], targets[i]));
      slopes.push_back((loss(kind, x[i] + 1e-6, targets[i]) - loss(kind, x[i] - 1e-6, targets[i])) /
                       2e-6 / 4);
    }
    float* out = Poisoned(x.size());
    float* gradient = Poisoned(x.size());
    compute_->Run(ops::PointwiseLoss{kind, Put(x), Put(targets), x.size(), 0.25, out, gradient});
    EXPECT_TRUE(Holds(out, losses, 2e-6));
    EXPECT_TRUE(Holds(gradient, slopes, 2e-7));
  }
}

}  // namespace
}  // namespace kvtrain
