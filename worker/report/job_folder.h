// The names in a job's folder. docs/training.md describes the files.
#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace kvtrain::job_folder {

constexpr const char* kSummary = "summary.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kModel = "model.safetensors";
constexpr const char* kLogs = "logs";
constexpr const char* kSchedulerAddress = "scheduler.address";

// An error if the folder holds the results of a run.
absl::Status CheckUnused(const std::filesystem::path& folder);

// Removes a run's results, and nothing else.
absl::Status RemoveResults(const std::filesystem::path& folder);

}  // namespace kvtrain::job_folder
