// How examples reach a worker.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"

namespace kvtrain {

// One of the shards into which a dataset is divided, normally one for each worker. Together they
// have each example once.
struct DataShard {
  // The shard's first example and the one after its last, if the examples keep their order. The
  // range is whole batches, so that each batch is the same for any number of workers.
  std::pair<size_t, size_t> RangeOf(size_t examples) const;

  bool operator==(const DataShard&) const = default;

  size_t rank = 0;
  size_t workers = 1;
  size_t batch_size = 1;
  // The shuffled shards of data in memory leave out the examples before this one in their order.
  size_t first_example = 0;
};

// A batch is valid until the next one is asked for. One with no examples marks the end.
struct Batch {
  const Dataset* data = nullptr;
  std::span<const size_t> examples;
  // The data of the next batch, if that is ready. It is valid for as long as this batch.
  const Dataset* upcoming = nullptr;
};

class Batches {
 public:
  virtual ~Batches() = default;
  virtual absl::StatusOr<Batch> Next() = 0;
};

// Examples that can be gone through again and again. It must outlive its Batches.
class Source {
 public:
  virtual ~Source() = default;

  virtual size_t size() const = 0;
  // The order depends only on the arguments. Shards differ by at most one batch.
  virtual std::unique_ptr<Batches> Shuffled(const DataShard& shard, uint64_t seed,
                                            size_t epoch) const = 0;
  // The number of batches that Shuffled gives.
  virtual size_t ShuffledCount(const DataShard& shard) const = 0;
  virtual std::unique_ptr<Batches> InOrder(const DataShard& shard) const = 0;
};

// `data` must outlive it.
std::shared_ptr<const Source> SourceInMemory(const Dataset& data);

}  // namespace kvtrain
