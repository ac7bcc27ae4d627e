#include "worker/metrics/auc_accumulator.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvtrain {
namespace {

constexpr double kMaxLogit = 16;

// `scored` has each example's score and its weight, which is negative for a negative example.
std::optional<double> WeightedAuc(std::span<const double> scored) {
  if (std::ranges::any_of(scored, [](double value) { return std::isnan(value); })) return NAN;
  std::vector<std::array<double, 2>> examples(scored.size() / 2);
  for (size_t i = 0; i < examples.size(); ++i) examples[i] = {scored[2 * i], scored[2 * i + 1]};
  std::sort(examples.begin(), examples.end());
  std::vector<double> bins;
  for (size_t i = 0; i < examples.size(); ++i) {
    if (i == 0 || examples[i][0] != examples[i - 1][0]) bins.resize(bins.size() + 2);
    bins[bins.size() - (examples[i][1] < 0 ? 2 : 1)] += std::abs(examples[i][1]);
  }
  return AucOfBins(bins);
}

}  // namespace

std::optional<double> AucOfBins(std::span<const double> bins) {
  double negatives = 0;
  double positives = 0;
  double wins = 0;
  for (size_t i = 0; i < bins.size(); i += 2) {
    wins += bins[i + 1] * (negatives + bins[i] / 2);
    negatives += bins[i];
    positives += bins[i + 1];
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return wins / (positives * negatives);
}

std::optional<double> ExactAuc(std::span<const double> scored) {
  std::vector<double> weighted(scored.begin(), scored.end());
  for (size_t i = 1; i < weighted.size(); i += 2) {
    if (!std::isnan(weighted[i])) weighted[i] = weighted[i] == 0 ? -1 : 1;
  }
  return WeightedAuc(weighted);
}

void AucAccumulator::Add(size_t example, float logit, int32_t label, double weight) {
  if (exact_) {
    cells_[2 * example] = logit;
    cells_[2 * example + 1] = label == 0 ? -weight : weight;
    return;
  }
  const double bin = (logit + kMaxLogit) / (2 * kMaxLogit) * kMaxExact;
  // A NaN goes to the first bin; the loss reports it.
  cells_[2 * static_cast<size_t>(std::fmin(std::fmax(bin, 0), kMaxExact - 1)) + label] += weight;
}

std::optional<double> AucAccumulator::AreaUnderCurve() const {
  return exact_ ? WeightedAuc(cells_) : AucOfBins(cells_);
}

}  // namespace kvtrain
