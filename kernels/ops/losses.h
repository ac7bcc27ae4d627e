// Losses, as PyTorch defines them. Each writes every example's loss, and `scale` times the gradient
// of their sum.
#pragma once

#include "kernels/ops/functions.h"
#include "kernels/warp.h"

namespace kvtrain::ops {

KVTRAIN_PORTABLE float LogisticLoss(float logit, float target) {
  return (logit < 0 ? 0 : logit) - logit * target + log1pf(ExpOfNegative(-fabsf(logit)));
}

// A single logit in a row is that of class 1 against class 0.
struct CrossEntropy {
  size_t Items() const { return rows; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t row) const {
    const float* x = logits + row * columns;
    float* row_gradient = gradient + row * columns;
    const auto label = static_cast<size_t>(labels[row]);
    if (columns == 1) {
      const float target = static_cast<float>(label) * (1 - smoothing) + smoothing / 2;
      return Warp::Once([&] {
        losses[row] = LogisticLoss(*x, target);
        *row_gradient = scale * (Sigmoid(*x) - target);
      });
    }
    const float largest = LargestOf<Warp>(columns, [&](size_t i) { return x[i]; });
    Warp::ForEach(columns, [&](size_t i) { row_gradient[i] = ExpOfNegative(x[i] - largest); });
    const float sum = SumOf<Warp>(columns, [&](size_t i) { return row_gradient[i]; });
    const float uniform = smoothing / static_cast<float>(columns);
    Warp::ForEach(columns, [&](size_t i) {
      row_gradient[i] =
          scale * (row_gradient[i] / sum - (i == label ? uniform + (1 - smoothing) : uniform));
    });
    const float spread =
        smoothing == 0 ? 0 : SumOf<Warp>(columns, [&](size_t i) { return x[i] - largest; });
    Warp::Once([&] {
      losses[row] = logf(sum) - (1 - smoothing) * (x[label] - largest) - uniform * spread;
    });
  }

  const float* logits;
  size_t rows;
  size_t columns;
  const int32_t* labels;
  // Label smoothing: the fraction of each target that is spread evenly over all classes.
  float smoothing;
  float scale;
  float* losses;
  float* gradient;
};

// Compares each prediction with a target of its own.
struct PointwiseLoss {
  enum class Kind : uint8_t { kLogistic, kSquared, kL1, kSmoothL1 };

  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    const auto each = [&](auto loss, auto derivative) {
      ForEachInTile<Warp>(tile, count, [&](size_t i) {
        losses[i] = loss(predictions[i], targets[i]);
        gradient[i] = scale * derivative(predictions[i], targets[i]);
      });
    };
    const auto sign = [](float x, float t) { return (x > t ? 1.0F : 0) - (x < t ? 1.0F : 0); };
    switch (kind) {
      case Kind::kLogistic:
        return each([](float x, float t) { return LogisticLoss(x, t); },
                    [](float x, float t) { return Sigmoid(x) - t; });
      case Kind::kSquared:
        return each([](float x, float t) { return (x - t) * (x - t); },
                    [](float x, float t) { return 2 * (x - t); });
      case Kind::kL1:
        return each([](float x, float t) { return fabsf(x - t); }, sign);
      case Kind::kSmoothL1:
        return each(
            [](float x, float t) {
              return fabsf(x - t) < 1 ? (x - t) * (x - t) / 2 : fabsf(x - t) - 0.5F;
            },
            [&](float x, float t) { return fabsf(x - t) < 1 ? x - t : sign(x, t); });
    }
  }

  Kind kind;
  const float* predictions;
  const float* targets;
  size_t count;
  float scale;
  float* losses;
  float* gradient;
};

}  // namespace kvtrain::ops
