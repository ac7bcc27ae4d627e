#include "worker/models/number_bins.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/random.h"

namespace kvtrain {
namespace {

// How many bins there are, and the value that the two edges of one share.
constexpr std::array<std::pair<uint64_t, float>, 3> kResolutions = {
    {{4, 1}, {16, 0.7F}, {64, 0.5F}}};
// Gives evenly spread ranks a standard deviation of 1.
constexpr float kRankScale = 3.46F;

void AddEdges(float rank, uint64_t seed, Dataset& out) {
  for (const auto& [bins, value] : kResolutions) {
    const float place = rank * static_cast<float>(bins);
    const uint64_t lower = std::min(static_cast<uint64_t>(place), bins - 1);
    const float upper_share = place - static_cast<float>(lower);
    for (const uint64_t side : {0, 1}) {
      const float share = side == 0 ? 1 - upper_share : upper_share;
      if (share == 0) continue;
      out.ids.push_back(RandomBits(~seed, 2 * bins + lower + side));
      out.values.push_back(share * value);
    }
  }
}

}  // namespace

NumberBins::NumberBins(const Schema& schema) : fields_(schema.fields()) {
  for (const Field& field : fields_) {
    if (field.has_number) curves_.push_back(CurveOf(schema.columns()[field.column]));
  }
}

// A value that many examples share, such as 0, would take most of the ranks. So a knot's rank is
// halfway between its true one and an even spacing of the knots.
NumberBins::RankCurve NumberBins::CurveOf(const Column& column) {
  std::vector<float> quantiles;
  quantiles.reserve(column.quantiles.size());
  for (const double value : column.quantiles)
    quantiles.push_back(static_cast<float>(column.Standardised(value)));
  RankCurve curve;
  for (auto first = quantiles.begin(); first != quantiles.end();) {
    const auto end =
        std::find_if(first, quantiles.end(), [&](float next) { return next > *first; });
    curve.knots.push_back(*first);
    curve.ranks.push_back(
        static_cast<float>((first - quantiles.begin()) + (end - quantiles.begin())));
    first = end;
  }
  if (curve.knots.size() < 2) return {};
  const float lowest = curve.ranks.front();
  const float span = curve.ranks.back() - lowest;
  const auto steps = static_cast<float>(curve.ranks.size() - 1);
  for (size_t i = 0; i < curve.ranks.size(); ++i)
    curve.ranks[i] = ((curve.ranks[i] - lowest) / span + static_cast<float>(i) / steps) / 2;
  return curve;
}

float NumberBins::RankCurve::RankOf(float value) const {
  if (knots.empty() || value <= knots.front()) return 0;
  if (value >= knots.back()) return 1;
  const size_t above = std::upper_bound(knots.begin(), knots.end(), value) - knots.begin();
  const float along = (value - knots[above - 1]) / (knots[above] - knots[above - 1]);
  return ranks[above - 1] + along * (ranks[above] - ranks[above - 1]);
}

void NumberBins::Expand(const Dataset& data, std::span<const size_t> examples, Dataset& out) const {
  out.ClearLike(data);
  out.numbers_each = 2 * data.numbers_each;
  for (const size_t example : examples) {
    out.AppendLabel(data, example);
    size_t bag = example * data.fields;
    size_t number = 0;
    for (const Field& field : fields_) {
      float rank = 0.5F;
      const bool is_filled = field.has_number && data.ids[data.offsets[bag]] != field.missing_id;
      if (field.has_number) {
        const float value = data.numbers[example * data.numbers_each + number];
        if (is_filled) rank = curves_[number].RankOf(value);
        out.numbers.insert(out.numbers.end(), {value, kRankScale * (rank - 0.5F)});
        ++number;
      }
      // The bins take the place of a range's id, but cannot tell outliers from the last value.
      if (!is_filled || field.has_key || rank == 0 || rank == 1) out.AppendBag(data, bag);
      ++bag;
      if (is_filled) AddEdges(rank, field.missing_id, out);
      out.offsets.push_back(out.ids.size());
    }
  }
}

}  // namespace kvtrain
