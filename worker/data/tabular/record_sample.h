#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvtrain {

// The lowest hashes of a set of records (a bottom-k sketch), from which the overlap of two sets can
// be estimated.
class RecordSample {
 public:
  void Add(uint64_t hash) {
    if (hashes_.size() < kSize || hash < hashes_.back()) Insert(hash);
  }
  void Merge(const std::vector<uint64_t>& hashes);

  // The fraction of this set's distinct records that `other` has too.
  double FractionIn(const RecordSample& other) const;
  // Sorted.
  const std::vector<uint64_t>& hashes() const { return hashes_; }

 private:
  static constexpr size_t kSize = 1024;

  void Insert(uint64_t hash);

  std::vector<uint64_t> hashes_;
};

}  // namespace kvtrain
