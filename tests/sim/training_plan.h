#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "kernels/optimizer.h"
#include "kernels/random.h"
#include "kvstore/options.h"
#include "tests/sim/reference.h"

namespace kvtrain::sim {

// The gradients of a synchronous job with one dense key and one table, and the values that it must
// have after each step. Those depend on the step alone, so they also hold after a load.
class TrainingPlan {
 public:
  static constexpr size_t kTableDim = 3;
  // With more, the mean of equal gradients would not be exact.
  static constexpr size_t kMaxElasticWorkers = 6;

  // The steps between two barriers or joins at which restarted workers can enter the job.
  struct Epoch {
    size_t first_step = 0;
    size_t end_step = 0;
    // By rank, the step at which the worker runs out of data and joins. Empty if none does.
    std::vector<size_t> join_steps;
    // Picks, among the workers present, one that has data for the whole epoch.
    size_t full_worker = 0;
  };

  struct Values {
    std::vector<float> exact;
    // What a pull gives under compression.
    std::vector<float> visible;
    std::map<uint64_t, std::vector<float>> rows;
  };

  // If `elastic`, all workers push the same gradients, whose mean does not change when some are
  // lost. Otherwise each has its own, and compression may leave residuals on the workers.
  TrainingPlan(Random random, size_t workers, bool elastic);

  size_t steps() const { return epochs_.back().end_step; }
  const Epoch& EpochOf(size_t step) const;
  // The step at which `rank` stops pushing in the epoch. `present` has the ranks that began it.
  static size_t EndStepOf(size_t rank, const Epoch& epoch, const std::vector<size_t>& present);

  const Compression& compression() const { return compression_; }
  const optim::Optimizer& optimizer() const { return optimizer_; }
  ReferencePush DensePush(size_t step, size_t rank) const;
  ReferencePush TablePush(size_t step, size_t rank) const;
  const Values& ValuesAfter(size_t steps) const { return values_[steps]; }

 private:
  Random RandomFor(size_t step, size_t rank) const;
  void ComputeValues(size_t workers, const Codec& codec);

  const Random gradients_;
  const bool elastic_;
  const size_t dense_size_;
  Compression compression_;
  optim::Optimizer optimizer_;
  std::vector<Epoch> epochs_;
  std::vector<Values> values_;
};

}  // namespace kvtrain::sim
