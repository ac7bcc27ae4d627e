#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"

namespace kvtrain {

// Counts values in bounded memory, in buckets of equal leading bits that are as narrow as fit. The
// buckets depend only on the values, and not on their order or on how histograms were merged.
class Histogram {
 public:
  struct Bucket {
    double middle() const { return min + (max - min) / 2; }

    double min;
    double max;
    uint64_t count;
  };

  explicit Histogram(size_t max_buckets) : max_buckets_(max_buckets) {}

  void Add(double value) { AddExact({value, value, 1}); }

  nlohmann::json State() const;
  void Merge(const nlohmann::json& state);

  // In rising order.
  std::vector<Bucket> Buckets() const;

 private:
  void AddExact(const Bucket& value);
  void AddToSample(double value);
  void Add(const Bucket& values);
  void Insert(const Bucket& values);
  void Coarsen();
  std::vector<double> SortedSample() const;

  size_t max_buckets_;
  // How many of a value's last bits play no part.
  int dropped_bits_ = 0;
  absl::flat_hash_map<uint64_t, Bucket> buckets_;
  // Once bits are dropped: the distinct values with the lowest hashes, by hash. They show what is
  // within a crowded bucket, as when a narrow band of values has a few others far around it.
  absl::btree_map<uint64_t, double> sample_;
  uint64_t max_sampled_hash_ = UINT64_MAX;
};

// The values at `count` evenly spaced ranks, from `first` to `last` as fractions of all values.
// They are taken to be spread evenly within each bucket. There must be buckets, in rising order.
std::vector<double> ValuesAtRanks(const std::vector<Histogram::Bucket>& buckets, size_t count,
                                  double first, double last);

}  // namespace kvtrain
