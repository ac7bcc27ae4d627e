#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "kvstore/blob/output_file.h"
#include "kvstore/format/safetensors.h"
#include "worker/metrics/figures.h"
#include "worker/metrics/position.h"
#include "worker/report/event_file.h"
#include "worker/report/progress.h"

namespace kvtrain {

struct RunDescription {
  // What is printed first.
  std::string headline;
  roll::RunLength length;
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
                                                        RunDescription run, KVStore& store,
                                                        const roll::Position& from = {});

  absl::Status OnStep(const StepReport& report);
  absl::Status OnEpoch(const EpochReport& report);
  // Writes the model, and then the summary: a folder that has a summary is complete. The model is
  // that of the `exported` epoch of a run that came to `end`. `traffic` is that of all workers.
  absl::Status Finish(std::span<const SafeTensor> model, const roll::EpochResult& exported,
                      const roll::Position& end, const Stats& traffic);
  // Prints a line, and logs it.
  absl::Status Say(const std::string& line);

 private:
  Reporter(std::filesystem::path folder, RunDescription run, KVStore& store, uint64_t examples,
           OutputFile log, OutputFile metrics, EventFile events);

  const std::filesystem::path folder_;
  RunDescription run_;
  KVStore& store_;
  OutputFile log_;
  OutputFile metrics_;
  EventFile events_;
  Progress progress_;
  double loss_since_event_ = 0;
  double steps_since_event_ = 0;
};

}  // namespace kvtrain
