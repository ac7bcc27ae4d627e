// The names in a job's folder. docs/training.md describes the files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace kvtrain::job_folder {

constexpr const char* kSummary = "summary.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kModel = "model.safetensors";
constexpr const char* kLogs = "logs";

// An error if the folder holds the results of a run.
absl::Status CheckUnused(const std::filesystem::path& folder);

// Removes a run's results, and nothing else.
absl::Status RemoveResults(const std::filesystem::path& folder);

// Notes where the job's scheduler listens, and holds the folder until this process exits. An error
// if another scheduler holds it. These three do nothing for an empty path.
absl::Status PublishSchedulerAddress(const std::filesystem::path& folder,
                                     const std::string& address);
std::optional<std::string> ReadSchedulerAddress(const std::filesystem::path& folder);
void RemoveSchedulerAddress(const std::filesystem::path& folder);

}  // namespace kvtrain::job_folder
