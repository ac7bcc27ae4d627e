#include "worker/data/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "worker/data/packed_json.h"

namespace kvtrain {

void Histogram::Add(const Bucket& values) {
  Insert(values);
  while (buckets_.size() > max_buckets_) Coarsen();
}

void Histogram::Insert(const Bucket& values) {
  const auto [entry, is_new] =
      buckets_.try_emplace(std::bit_cast<uint64_t>(values.min) >> dropped_bits_, values);
  if (is_new) return;
  Bucket& bucket = entry->second;
  bucket = {std::min(bucket.min, values.min), std::max(bucket.max, values.max),
            bucket.count + values.count};
}

void Histogram::Coarsen() {
  ++dropped_bits_;
  for (const auto& [key, bucket] : std::exchange(buckets_, {})) Insert(bucket);
}

nlohmann::json Histogram::State() const { return {dropped_bits_, Packed(Buckets())}; }

void Histogram::Merge(const nlohmann::json& state) {
  while (dropped_bits_ < state.at(0).get<int>()) Coarsen();
  for (const Bucket& bucket : Unpacked<Bucket>(state.at(1))) Add(bucket);
}

std::vector<Histogram::Bucket> Histogram::Buckets() const {
  std::vector<Bucket> sorted;
  sorted.reserve(buckets_.size());
  for (const auto& [key, bucket] : buckets_) sorted.push_back(bucket);
  std::sort(sorted.begin(), sorted.end(), [](auto& a, auto& b) { return a.min < b.min; });
  return sorted;
}

std::vector<double> ValuesAtRanks(const std::vector<Histogram::Bucket>& buckets, size_t count,
                                  double first, double last) {
  double total = 0;
  for (const Histogram::Bucket& bucket : buckets) total += static_cast<double>(bucket.count);
  const double step = (last - first) / static_cast<double>(std::max<size_t>(count - 1, 1));
  std::vector<double> values;
  double before = 0;
  for (auto bucket = buckets.begin(); values.size() < count;) {
    const double fraction = first + step * static_cast<double>(values.size());
    const double rank = std::min(std::floor(fraction * total), total - 1) - before;
    const auto size = static_cast<double>(bucket->count);
    if (rank < size) {
      values.push_back(std::lerp(bucket->min, bucket->max, rank / std::max(size - 1, 1.0)));
    } else {
      before += size;
      ++bucket;
    }
  }
  return values;
}

}  // namespace kvtrain
