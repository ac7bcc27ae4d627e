#include "worker/data/tabular/distinct_values.h"

#include <cmath>

#include "worker/data/packed_json.h"

namespace kvtrain {

nlohmann::json DistinctValues::State() const { return {Packed(registers_), Packed(sample())}; }

void DistinctValues::Merge(const nlohmann::json& state) {
  const std::vector<uint8_t>& theirs = state.at(0).get_binary();
  for (size_t i = 0; i < registers_.size(); ++i)
    registers_[i] = std::max(registers_[i], theirs.at(i));
  sample_.Merge(Unpacked<uint64_t>(state.at(1)));
}

double DistinctValues::Count() const {
  if (!sample_.full()) return static_cast<double>(sample().size());
  const auto count = static_cast<double>(registers_.size());
  double sum = 0;
  for (const uint8_t longest : registers_) sum += std::ldexp(1, -longest);
  const double estimate = 0.721 * count * count / sum;
  const auto unused = static_cast<double>(std::count(registers_.begin(), registers_.end(), 0));
  return estimate < 2.5 * count && unused > 0 ? count * std::log(count / unused) : estimate;
}

}  // namespace kvtrain
