#include "worker/metrics/auc_accumulator.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvtrain {
namespace {

constexpr double kFurthestLogit = 16;

using Pair = std::array<double, 2>;

// From pairs of a logit and a label, to the negatives and positives of each logit in rising order.
std::vector<Pair> CountTies(std::vector<Pair> examples) {
  std::sort(examples.begin(), examples.end());
  std::vector<Pair> ties;
  for (size_t i = 0; i < examples.size(); ++i) {
    if (i == 0 || examples[i][0] != examples[i - 1][0]) ties.emplace_back();
    ++ties.back()[examples[i][1] == 0 ? 0 : 1];
  }
  return ties;
}

}  // namespace

void AucAccumulator::Add(size_t example, float logit, int32_t label) {
  if (exact_) {
    cells_[2 * example] = logit;
    cells_[2 * example + 1] = label;
    return;
  }
  const double place = (logit + kFurthestLogit) / (2 * kFurthestLogit) * kMaxExact;
  // A NaN goes to the first bin; the loss reports it.
  ++cells_[2 * static_cast<size_t>(std::fmin(std::fmax(place, 0), kMaxExact - 1)) + label];
}

std::optional<double> AucAccumulator::AreaUnderCurve() const {
  std::vector<Pair> pairs(cells_.size() / 2);
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = {cells_[2 * i], cells_[2 * i + 1]};
  if (exact_) pairs = CountTies(std::move(pairs));
  double negatives = 0;
  double positives = 0;
  double wins = 0;
  for (const auto& [tied_negatives, tied_positives] : pairs) {
    wins += tied_positives * (negatives + tied_negatives / 2);
    negatives += tied_negatives;
    positives += tied_positives;
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return wins / (positives * negatives);
}

}  // namespace kvtrain
