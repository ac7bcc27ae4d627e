#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "kvstore/options.h"
#include "worker/loop/plan.h"
#include "worker/models/recipes.h"

namespace kvtrain {

struct TrainOptions {
  Recipe recipe;
  Compression compression;
  // The most, if there is a `patience`.
  size_t epochs = 10;
  // For each worker.
  size_t batch_size = 64;
  uint64_t seed = 0;
  TableOptions tables = {};

  // Where the run saves, and what `resume` reads. With none, the last epoch is the one exported.
  std::string checkpoints = {};
  // In steps; 0 leaves it to the clock.
  uint64_t checkpoint_every = 0;
  // Goes on from the newest checkpoint, if there is one.
  bool resume = false;
  // Otherwise, a checkpoint or a folder of them from which to take values and optimizer state.
  std::string init_from = {};

  Duration stretch = roll::kUsualStretch;
  Duration min_save_interval = roll::kMinSaveInterval;
  // As in roll::RunLength.
  size_t patience = 0;
  // The store's, where it has one. It is only recorded.
  uint64_t staleness = 0;

  roll::RunLength length() const { return {epochs, patience}; }
};

}  // namespace kvtrain
