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

}  // namespace kvtrain::job_folder
