#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/random.h"

namespace kvtrain {

// Fills `order` with a random permutation of its indices, the same one on every platform.
void Shuffle(Random random, std::span<size_t> order);

// Divides an epoch's examples among workers, each example once and with no padding. A step takes
// the next `workers * batch_size` examples of a shuffled order that depends only on the seed and
// the epoch, so two workers of 64 train on just what one of 128 does.
class DistributedSampler {
 public:
  DistributedSampler(size_t examples, size_t workers, size_t batch_size, uint64_t seed);

  // Step 0 begins at `first_example` of the epoch's order.
  void StartEpoch(size_t epoch, size_t first_example = 0);
  // The examples of that worker in that step. In the last step they may be fewer, or none.
  std::span<const size_t> Batch(size_t step, size_t rank) const;

 private:
  const size_t workers_;
  const size_t batch_size_;
  const uint64_t seed_;
  std::vector<size_t> order_;
  size_t first_example_ = 0;
};

}  // namespace kvtrain
