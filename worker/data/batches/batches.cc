#include "worker/data/batches/batches.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/portable.h"
#include "worker/data/batches/distributed_sampler.h"

namespace kvtrain {
namespace {

class SampledBatches final : public Batches {
 public:
  SampledBatches(const Dataset& data, const DataShard& shard, uint64_t seed, size_t epoch)
      : data_(data),
        rank_(shard.rank),
        sampler_(data.size(), shard.workers, shard.batch_size, seed) {
    sampler_.StartEpoch(epoch, shard.first_example);
  }

  absl::StatusOr<Batch> Next() override { return Batch{&data_, sampler_.Batch(step_++, rank_)}; }

 private:
  const Dataset& data_;
  const size_t rank_;
  DistributedSampler sampler_;
  size_t step_ = 0;
};

class OrderedBatches final : public Batches {
 public:
  OrderedBatches(const Dataset& data, const DataShard& shard)
      : data_(data), batch_size_(shard.batch_size), left_(shard.RangeOf(data.size())) {}

  absl::StatusOr<Batch> Next() override {
    auto& [first, end] = left_;
    examples_.resize(std::min(batch_size_, end - first));
    std::iota(examples_.begin(), examples_.end(), first);
    first += examples_.size();
    return Batch{&data_, examples_};
  }

 private:
  const Dataset& data_;
  const size_t batch_size_;
  std::pair<size_t, size_t> left_;
  std::vector<size_t> examples_;
};

class MemorySource final : public Source {
 public:
  explicit MemorySource(const Dataset& data) : data_(data) {}

  size_t size() const override { return data_.size(); }
  std::unique_ptr<Batches> Shuffled(const DataShard& shard, uint64_t seed,
                                    size_t epoch) const override {
    return std::make_unique<SampledBatches>(data_, shard, seed, epoch);
  }
  size_t ShuffledCount(const DataShard& shard) const override {
    const size_t batches = DivideRoundingUp(size() - shard.first_example, shard.batch_size);
    return (batches + shard.workers - 1 - shard.rank) / shard.workers;
  }
  std::unique_ptr<Batches> InOrder(const DataShard& shard) const override {
    return std::make_unique<OrderedBatches>(data_, shard);
  }

 private:
  const Dataset& data_;
};

}  // namespace

std::pair<size_t, size_t> DataShard::RangeOf(size_t examples) const {
  const size_t batches = DivideRoundingUp(examples, batch_size);
  const auto boundary = [&](size_t worker) {
    return std::min(examples, DivideRoundingUp(worker * batches, workers) * batch_size);
  };
  return {boundary(rank), boundary(rank + 1)};
}

std::shared_ptr<const Source> SourceInMemory(const Dataset& data) {
  return std::make_shared<MemorySource>(data);
}

}  // namespace kvtrain
