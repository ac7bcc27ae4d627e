#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "worker/loop/train_loop.h"

namespace kvtrain::loop {

// Resumes the run in the job folder, or starts a new one there, and returns its position. All
// workers that are present call it. Returns Unavailable if a worker's loss has cut it short.
absl::StatusOr<Position> BeginRun(KVStore& store, const LoopConfig& config, size_t leader,
                                  Trainable& trainable);

}  // namespace kvtrain::loop
