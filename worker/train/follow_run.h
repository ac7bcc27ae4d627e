#pragma once

#include "absl/status/statusor.h"
#include "worker/data/follow/followed_source.h"
#include "worker/loop/train_loop.h"
#include "worker/train/train_options.h"

namespace kvtrain {

// Runs one worker's part of `kvtrain train --follow`. A new run first waits for files that show how
// to read the data. It sets the recipe and the length of `options`, and limits that they lack.
absl::StatusOr<loop::LoopResult> FollowAsWorker(TrainOptions options, RecipeChoices choices,
                                                FollowedSource source, ComputeGroup& computes,
                                                KVStore& store);

}  // namespace kvtrain
