#pragma once

#include "absl/status/statusor.h"
#include "worker/data/load/data.h"
#include "worker/loop/train_loop.h"
#include "worker/train/train_options.h"

namespace kvtrain {

// Describes a run of `kvtrain train` to the training loop. `data` must outlive the result.
absl::StatusOr<loop::LoopConfig> MakeLoopConfig(const TrainOptions& options, const Data& data,
                                                const KVStore& store);

}  // namespace kvtrain
