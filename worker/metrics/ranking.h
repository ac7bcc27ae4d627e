#pragma once

#include <optional>
#include <span>

namespace kvtrain {

// How well scores order the examples within each group, as a plain mean over the groups.
struct GroupRanking {
  // Over the groups that have both a label of 0 and a higher one.
  std::optional<double> auc;
  // Over those with two examples or more, and a label above 0. A label is its example's gain, and
  // examples with equal scores share theirs.
  std::optional<double> ndcg;
};

// `scored` has three numbers for each example: its group, its score and its label, which is at
// least 0.
GroupRanking RankWithinGroups(std::span<const double> scored);

}  // namespace kvtrain
