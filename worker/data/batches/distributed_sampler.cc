#include "worker/data/batches/distributed_sampler.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kvtrain {

void Shuffle(Random random, std::span<size_t> order) {
  std::iota(order.begin(), order.end(), 0);
  for (size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[random.Below(left)]);
  }
}

DistributedSampler::DistributedSampler(size_t examples, size_t workers, size_t batch_size,
                                       uint64_t seed)
    : workers_(workers), batch_size_(batch_size), seed_(seed), order_(examples) {}

void DistributedSampler::StartEpoch(size_t epoch, size_t first_example) {
  first_example_ = first_example;
  Shuffle(Random(seed_).Fork(epoch + 1), order_);
}

std::span<const size_t> DistributedSampler::Batch(size_t step, size_t rank) const {
  const size_t first =
      std::min(order_.size(), first_example_ + (step * workers_ + rank) * batch_size_);
  return std::span(order_).subspan(first, std::min(batch_size_, order_.size() - first));
}

}  // namespace kvtrain
