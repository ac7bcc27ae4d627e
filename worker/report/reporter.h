#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "kvstore/blob/log_file.h"
#include "kvstore/checkpoint/model_writer.h"
#include "worker/metrics/figures.h"
#include "worker/metrics/position.h"
#include "worker/report/event_file.h"
#include "worker/report/progress.h"

namespace kvtrain {

struct RunDescription {
  // The headline has these lines, then what is trained on `data`, and then any `model_summary`.
  std::vector<std::string> data_notes;
  // Such as "600 examples".
  std::string data;
  std::string model_summary;
  // An object, with which summary.json ends. The headline shows its "model", "workers", "store",
  // "compression" and the "name" of its "optimizer".
  nlohmann::ordered_json settings;
  std::map<std::string, std::string> model_metadata;
};

// Reports a run on standard output and in the job folder.
class Reporter {
 public:
  // Goes on from `from`, and drops what the folder says of later steps, since those will be taken
  // again. `store` must outlive it.
  static absl::StatusOr<std::unique_ptr<Reporter>> Open(const std::filesystem::path& folder,
                                                        RunDescription run, const RunLength& length,
                                                        KVStore& store, const Position& from);

  absl::Status PrintHeadline();
  absl::Status OnStep(const StepReport& report);
  absl::Status OnEpoch(const EpochReport& report);
  // Writes the model and then the summary, whose text it returns: a folder that has a summary is
  // complete. The model is that of the `exported` epoch of a run that came to `end`.
  absl::StatusOr<std::string> Finish(const ModelWriter& model, const EpochResult& exported,
                                     const Position& end, const Stats& traffic);
  // Prints a line, and logs it.
  absl::Status Print(const std::string& line);

 private:
  Reporter(std::filesystem::path folder, RunDescription run, const RunLength& length,
           KVStore& store, uint64_t examples, std::unique_ptr<blob::LogFile> log,
           std::unique_ptr<blob::LogFile> metrics, EventFile events);

  const std::filesystem::path folder_;
  RunDescription run_;
  const RunLength length_;
  std::unique_ptr<blob::LogFile> log_;
  std::unique_ptr<blob::LogFile> metrics_;
  EventFile events_;
  ProgressBar progress_;
  double loss_since_event_ = 0;
  double steps_since_event_ = 0;
};

}  // namespace kvtrain
