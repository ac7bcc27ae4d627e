// The names in a job's folder, and who may replace them. docs/training.md describes the files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace kvtrain {
class KVStore;
}  // namespace kvtrain

namespace kvtrain::job_folder {

constexpr const char* kSummary = "summary.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kModel = "model.safetensors";
constexpr const char* kLogs = "logs";
constexpr const char* kCheckpoints = "checkpoints";

// For a run that was given none: a new name under runs/.
std::string NewName();

// As an absolute path, since the servers write there too.
std::string CheckpointsOf(const std::filesystem::path& folder);

// Keeps other jobs out of the folder and its checkpoints, until Unlock or the store's end. Every
// worker calls it before it touches either. An error if another job is running there, or if the run
// would replace a file that kvtrain did not write.
absl::Status Lock(KVStore& store, const std::filesystem::path& folder);
void Unlock(KVStore& store, const std::filesystem::path& folder);

// An error if the folder holds the results or the checkpoints of a run.
absl::Status CheckUnused(const std::filesystem::path& folder);

// Removes a run's results and checkpoints, and nothing else.
absl::Status RemoveResults(const std::filesystem::path& folder);

// These two are for a run that was to resume and has found no checkpoint. The first is an error if
// the folder holds a summary, and the second moves the results into the logs.
absl::Status CheckUnfinished(const std::filesystem::path& folder);
absl::Status SetAsideResults(const std::filesystem::path& folder);

// Removes the summary, for a run that goes on.
absl::Status MarkIncomplete(const std::filesystem::path& folder);

// Notes where the job's scheduler listens. These three do nothing for an empty path.
absl::Status PublishSchedulerAddress(const std::filesystem::path& folder,
                                     const std::string& address);
std::optional<std::string> ReadSchedulerAddress(const std::filesystem::path& folder);
void RemoveSchedulerAddress(const std::filesystem::path& folder);

}  // namespace kvtrain::job_folder
