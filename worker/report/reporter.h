#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "kvstore/files/output_file.h"
#include "kvstore/files/safetensors.h"
#include "worker/report/event_file.h"
#include "worker/report/figures.h"
#include "worker/report/progress.h"

namespace kvtrain {

struct RunDescription {
  // What is printed first.
  std::string headline;
  size_t epochs = 0;
  // An object, with which the summary ends.
  nlohmann::ordered_json settings;
  std::map<std::string, std::string> model_metadata;
};

// Rank 0's account of a run, on standard output and in the job folder.
class Reporter {
 public:
  // `store` must outlive it.
  static absl::StatusOr<std::unique_ptr<Reporter>> Open(const std::filesystem::path& folder,
                                                        RunDescription run, const KVStore& store);

  absl::Status OnStep(const StepReport& report);
  absl::Status OnEpoch(const EpochReport& report);
  // Writes the model, and then the summary: a folder that has a summary is complete. `traffic` is
  // that of all workers.
  absl::Status Finish(std::span<const SafeTensor> model, const Stats& traffic);

 private:
  Reporter(std::filesystem::path folder, RunDescription run, const KVStore& store, OutputFile log,
           OutputFile metrics, EventFile events);

  absl::Status Say(const std::string& line);

  const std::filesystem::path folder_;
  RunDescription run_;
  OutputFile log_;
  OutputFile metrics_;
  EventFile events_;
  Progress progress_;
  double loss_since_event_ = 0;
  EpochReport last_epoch_;
};

}  // namespace kvtrain
