#pragma once

#include <filesystem>
#include <string>

#include "worker/trainer.h"

namespace kvtrain {

// What the summary records of a run besides its TrainOptions.
struct RunFacts {
  std::string compression;
  std::string device;
  int threads = 0;
};

// Train, for the one worker that shows progress and writes the results into `folder`.
absl::Status TrainWithReport(const std::filesystem::path& folder, const TrainOptions& options,
                             const RunFacts& facts, const Data& data, ComputeGroup& computes,
                             KVStore& store);

}  // namespace kvtrain
