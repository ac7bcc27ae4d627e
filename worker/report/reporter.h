#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "worker/report/event_file.h"
#include "worker/report/output_file.h"
#include "worker/report/progress.h"
#include "worker/trainer.h"

namespace kvtrain {

// What the summary records of a run besides its TrainOptions.
struct RunFacts {
  std::string compression;
  std::string device;
  int threads = 0;
};

// Rank 0's account of a run, on standard output and in the job folder.
class Reporter final : public TrainObserver {
 public:
  // All arguments must outlive it.
  static absl::StatusOr<std::unique_ptr<Reporter>> Open(const std::filesystem::path& folder,
                                                        const TrainOptions& options,
                                                        const RunFacts& facts, const Data& data,
                                                        const KVStore& store);

  absl::Status OnStep(const StepReport& report) override;
  absl::Status OnEpoch(const EpochReport& report) override;
  // Writes the model, and then the summary: a folder that has a summary is complete.
  absl::Status Finish(const TrainResult& result);

 private:
  Reporter(std::filesystem::path folder, const TrainOptions& options, const RunFacts& facts,
           const Data& data, const KVStore& store, OutputFile log, OutputFile metrics,
           EventFile events);

  absl::Status Say(const std::string& line);

  const std::filesystem::path folder_;
  const TrainOptions& options_;
  const RunFacts& facts_;
  const Data& data_;
  const KVStore& store_;
  OutputFile log_;
  OutputFile metrics_;
  EventFile events_;
  Progress progress_;
  double loss_since_event_ = 0;
};

}  // namespace kvtrain
