#include "worker/metrics/ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>
#include <vector>

#include "worker/metrics/auc_accumulator.h"

namespace kvtrain {
namespace {

struct Ranked {
  double group;
  double score;
  double label;
};

class OptionalMean {
 public:
  void Add(std::optional<double> value) {
    sum_ += value.value_or(0);
    count_ += value ? 1 : 0;
  }
  std::optional<double> value() const {
    return count_ > 0 ? std::optional(sum_ / count_) : std::nullopt;
  }

 private:
  double sum_ = 0;
  double count_ = 0;
};

double DiscountAt(size_t place) { return 1 / std::log2(static_cast<double>(place) + 2); }

// The group is in falling order of its scores.
std::optional<double> NdcgOf(std::span<const Ranked> group) {
  double gain = 0;
  for (size_t first = 0, end = 0; first < group.size(); first = end) {
    double labels = 0;
    double discounts = 0;
    for (; end < group.size() && group[end].score == group[first].score; ++end) {
      labels += group[end].label;
      discounts += DiscountAt(end);
    }
    gain += labels * discounts / static_cast<double>(end - first);
  }
  std::vector<double> labels;
  for (const Ranked& example : group) labels.push_back(example.label);
  std::ranges::sort(labels, std::greater<>());
  double ideal = 0;
  for (size_t i = 0; i < labels.size(); ++i) ideal += labels[i] * DiscountAt(i);
  return group.size() > 1 && ideal > 0 ? std::optional(gain / ideal) : std::nullopt;
}

std::optional<double> AucOfGroup(std::span<const Ranked> group) {
  std::vector<double> scored;
  for (const Ranked& example : group) scored.insert(scored.end(), {example.score, example.label});
  return ExactAuc(scored);
}

}  // namespace

GroupRanking RankWithinGroups(std::span<const double> scored) {
  std::vector<Ranked> examples(scored.size() / 3);
  for (size_t i = 0; i < examples.size(); ++i)
    examples[i] = {scored[3 * i], scored[3 * i + 1], scored[3 * i + 2]};
  std::ranges::sort(examples, std::greater<>(), [](const Ranked& each) {
    return std::tuple(each.group, each.score, each.label);
  });
  OptionalMean auc;
  OptionalMean ndcg;
  for (auto first = examples.begin(); first != examples.end();) {
    const auto end =
        std::find_if(first, examples.end(), [&](auto& next) { return next.group != first->group; });
    auc.Add(AucOfGroup({first, end}));
    ndcg.Add(NdcgOf({first, end}));
    first = end;
  }
  return {auc.value(), ndcg.value()};
}

}  // namespace kvtrain
