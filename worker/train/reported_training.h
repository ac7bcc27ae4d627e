#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "worker/train/trainer.h"

namespace kvtrain {

// What the summary records of a run besides its TrainOptions.
struct RunFacts {
  std::string compression;
  std::string device;
  int threads = 0;
};

struct ReportOptions {
  std::filesystem::path folder;
  // A run that starts anew replaces what the folder holds.
  bool overwrite = false;
  RunFacts facts;
  std::function<bool()> wants_to_stop;
  WarningHandler on_warning;
};

// Train, with whichever worker leads showing progress and writing the results. Returns whether the
// run is complete, rather than saved and stopped.
absl::StatusOr<bool> TrainWithReport(const ReportOptions& report, const TrainOptions& options,
                                     const Data& data, ComputeGroup& computes, KVStore& store);

}  // namespace kvtrain
