// The names in a job's folder. docs/training.md describes the files.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace kvtrain::job_folder {

constexpr const char* kSummary = "summary.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kModel = "model.safetensors";
constexpr const char* kReport = "report.html";
constexpr const char* kLogs = "logs";
constexpr const char* kCheckpoints = "checkpoints";

// A new folder name under runs/, for a run that was given none.
std::string NewName();

// The folder's checkpoints as an absolute path, since the servers write there too.
std::string CheckpointsOf(const std::filesystem::path& folder);

// The exported model's file, where `path` is that file or a job's folder.
std::string ModelOf(const std::filesystem::path& path);

// These manage the file in which the job's scheduler publishes its address. They do nothing if
// `folder` is empty.
absl::Status PublishSchedulerAddress(const std::filesystem::path& folder,
                                     const std::string& address);
// Empty if there is none.
absl::StatusOr<std::string> ReadSchedulerAddress(const std::filesystem::path& folder);
void RemoveSchedulerAddress(const std::filesystem::path& folder);

}  // namespace kvtrain::job_folder
