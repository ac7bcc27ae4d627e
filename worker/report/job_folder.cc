#include "worker/report/job_folder.h"

#include <vector>

#include "kvstore/base/status.h"
#include "worker/report/event_file.h"

namespace kvtrain::job_folder {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> FindResults(const fs::path& folder) {
  std::vector<fs::path> results;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name == kSummary || name == kMetrics || name == kModel ||
        (name.starts_with(EventFile::kNamePrefix) && name.ends_with(EventFile::kNameSuffix))) {
      results.push_back(entry.path());
    }
  }
  return results;
}

}  // namespace

absl::Status CheckUnused(const fs::path& folder) {
  if (FindResults(folder).empty()) return absl::OkStatus();
  return Invalid(folder.string(),
                 " holds another run; choose a new --job-dir, or pass --overwrite");
}

absl::Status RemoveResults(const fs::path& folder) {
  for (const fs::path& path : FindResults(folder)) {
    std::error_code error;
    fs::remove(path, error);
    if (error) return Invalid("cannot remove ", path.string(), ": ", error.message());
  }
  return absl::OkStatus();
}

}  // namespace kvtrain::job_folder
