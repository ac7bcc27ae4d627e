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
#include "worker/roll_call/position.h"

namespace kvtrain {

struct RunDescription {
  // What is printed first.
  std::string headline;
  size_t epochs = 0;
  // An object, with which the summary ends.
  nlohmann::ordered_json settings;
  std::map<std::string, std::string> model_metadata;
};

// The leader's account of a run, on standard output and in the job folder.
class Reporter {
 public:
  // Goes on from `from`, and drops what the folder says of later steps, since those will be taken
  // again. `store` must outlive it.
  static absl::StatusOr<std::unique_ptr<Reporter>> Open(const std::filesystem::path& folder,
                                                        RunDescription run, const KVStore& store,
                                                        const roll::Position& from = {});

  absl::Status OnStep(const StepReport& report);
  absl::Status OnEpoch(const EpochReport& report);
  // Writes the model, and then the summary: a folder that has a summary is complete. `traffic` is
  // that of all workers.
  absl::Status Finish(std::span<const SafeTensor> model, const Stats& traffic);
  // Prints a line, and logs it.
  absl::Status Say(const std::string& line);

 private:
  Reporter(std::filesystem::path folder, RunDescription run, const KVStore& store,
           uint64_t examples, OutputFile log, OutputFile metrics, EventFile events);

  const std::filesystem::path folder_;
  RunDescription run_;
  OutputFile log_;
  OutputFile metrics_;
  EventFile events_;
  Progress progress_;
  double loss_since_event_ = 0;
  double steps_since_event_ = 0;
  EpochReport last_epoch_;
};

}  // namespace kvtrain
