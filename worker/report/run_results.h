// Guards the results in a job's folder: who may replace them, and when.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "kvstore/job/job_folder.h"

namespace kvtrain {
class KVStore;
}  // namespace kvtrain

namespace kvtrain::job_folder {

// Keeps other jobs out of the folder and its checkpoints, until Unlock or the store's end. Every
// worker calls it before it touches either. An error if another job is running there, or if the run
// would replace a file that kvtrain did not write.
absl::Status Lock(KVStore& store, const std::filesystem::path& folder);
void Unlock(KVStore& store, const std::filesystem::path& folder);

// Returns an error if a run would replace a file in the folder that kvtrain did not write.
absl::Status CheckNoForeignFiles(const std::filesystem::path& folder);

// Whether the folder holds the results or the checkpoints of a run. True if it cannot be told.
bool HoldsRun(const std::filesystem::path& folder);

// Removes a run's results and checkpoints, and nothing else.
absl::Status RemoveResults(const std::filesystem::path& folder);

// Moves a run's results into a new subfolder of the logs.
absl::Status SetAsideResults(const std::filesystem::path& folder);

// An error if that would replace a file that kvtrain did not write.
absl::Status WriteReport(const std::filesystem::path& folder, const std::string& page);

// Removes the summary and the report, for a run that goes on.
absl::Status MarkIncomplete(const std::filesystem::path& folder);
// Removes the model, which would hide the newer checkpoints of a run that publishes them.
absl::Status RemoveModel(const std::filesystem::path& folder);

}  // namespace kvtrain::job_folder
