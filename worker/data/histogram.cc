#include "worker/data/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "kernels/random.h"
#include "worker/data/packed_json.h"

namespace kvtrain {

void Histogram::AddExact(const Bucket& value) {
  if (dropped_bits_ > 0) AddToSample(value.min);
  Add(value);
}

void Histogram::AddToSample(double value) {
  const uint64_t hash = RandomBits(std::bit_cast<uint64_t>(value), 1);
  if (hash > max_sampled_hash_) return;
  sample_.emplace(hash, value);
  if (sample_.size() <= max_buckets_) return;
  sample_.erase(std::prev(sample_.end()));
  max_sampled_hash_ = sample_.rbegin()->first;
}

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
  const bool was_exact = dropped_bits_++ == 0;
  for (const auto& [key, bucket] : std::exchange(buckets_, {})) {
    if (was_exact) AddToSample(bucket.min);
    Insert(bucket);
  }
}

nlohmann::json Histogram::State() const {
  std::vector<Bucket> buckets;
  buckets.reserve(buckets_.size());
  for (const auto& [key, bucket] : buckets_) buckets.push_back(bucket);
  return {dropped_bits_, Packed(buckets), Packed(SortedSample())};
}

void Histogram::Merge(const nlohmann::json& state) {
  const int dropped_bits = state.at(0);
  while (dropped_bits_ < dropped_bits) Coarsen();
  for (const Bucket& bucket : Unpacked<Bucket>(state.at(1)))
    dropped_bits == 0 ? AddExact(bucket) : Add(bucket);
  for (const double value : Unpacked<double>(state.at(2))) AddToSample(value);
}

std::vector<double> Histogram::SortedSample() const {
  std::vector<double> values;
  values.reserve(sample_.size());
  for (const auto& [hash, value] : sample_) values.push_back(value);
  std::sort(values.begin(), values.end());
  return values;
}

std::vector<Histogram::Bucket> Histogram::Buckets() const {
  constexpr uint64_t kMinCrowded = 32;
  const std::vector<double> sample = SortedSample();
  std::vector<Bucket> sorted;
  for (const auto& [key, bucket] : buckets_) {
    const auto first = std::upper_bound(sample.begin(), sample.end(), bucket.min);
    const std::span<const double> inside(first, std::lower_bound(first, sample.end(), bucket.max));
    if (inside.size() < kMinCrowded) {
      sorted.push_back(bucket);
      continue;
    }
    // The sampled values share the count equally, but for one at each end.
    sorted.insert(sorted.end(), {{bucket.min, bucket.min, 1}, {bucket.max, bucket.max, 1}});
    const auto before = [&, count = bucket.count - 2](size_t i) {
      return i * count / inside.size();
    };
    for (size_t i = 0; i < inside.size(); ++i)
      sorted.push_back({inside[i], inside[i], before(i + 1) - before(i)});
  }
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
