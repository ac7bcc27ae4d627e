#include "worker/data/tabular/crosses.h"

#include <algorithm>
#include <numeric>

namespace kvtrain {
namespace {

constexpr size_t kMaxCrossedFields = 12;
// Each combination that occurs takes a row on the servers and in the model.
constexpr double kMaxCombinations = 1 << 23;

}  // namespace

std::vector<Cross> CrossesAmong(std::span<const double> keys, double records) {
  // A field with few keys tells little, and one whose keys seldom recur has no pairs that do.
  const auto promise = [&](uint32_t field) {
    return keys[field] < 2 ? 0 : std::min(keys[field], records / keys[field]);
  };
  std::vector<uint32_t> fields(keys.size());
  std::iota(fields.begin(), fields.end(), 0);
  std::erase_if(fields, [&](uint32_t field) { return promise(field) < 2; });
  std::ranges::stable_sort(fields, std::ranges::greater(), promise);
  fields.resize(std::min(fields.size(), kMaxCrossedFields));

  std::vector<Cross> crosses;
  for (size_t later = 1; later < fields.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier)
      crosses.push_back({fields[earlier], fields[later]});
  }
  const auto combinations = [&](const Cross& cross) {
    return std::min(keys[cross[0]] * keys[cross[1]], records);
  };
  std::ranges::stable_sort(crosses, {}, combinations);
  size_t kept = 0;
  for (double total = 0; kept < crosses.size(); ++kept) {
    total += combinations(crosses[kept]);
    if (total > kMaxCombinations) break;
  }
  crosses.resize(kept);
  return crosses;
}

}  // namespace kvtrain
