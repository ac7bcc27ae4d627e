#include "worker/report/job_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <vector>

#include "absl/time/clock.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "worker/report/event_file.h"

namespace kvtrain::job_folder {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSchedulerAddress = "scheduler.address";

std::vector<fs::path> FindResults(const fs::path& folder) {
  std::vector<fs::path> results;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name == kSummary || name == kMetrics || name == kModel || EventFile::IsNamed(name)) {
      results.push_back(entry.path());
    }
  }
  return results;
}

absl::Status Remove(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) return Invalid("cannot remove ", path.string(), ": ", error.message());
  return absl::OkStatus();
}

}  // namespace

std::string NewName() {
  return absl::StrCat("runs/",
                      absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()), "-",
                      getpid());
}

std::string CheckpointsOf(const fs::path& folder) { return fs::absolute(folder / kCheckpoints); }

absl::Status CheckUnused(const fs::path& folder) {
  const bool can_resume = !ListCheckpoints(folder / kCheckpoints).empty();
  if (!can_resume && FindResults(folder).empty()) return absl::OkStatus();
  return Invalid(folder.string(), " holds another run; choose a new --job-dir, or pass ",
                 can_resume ? "--resume or " : "", "--overwrite");
}

absl::Status RemoveResults(const fs::path& folder) {
  for (const fs::path& path : ListCheckpoints(folder / kCheckpoints)) KVTRAIN_TRY(Remove(path));
  for (const fs::path& path : FindResults(folder)) KVTRAIN_TRY(Remove(path));
  return absl::OkStatus();
}

absl::Status CheckUnfinished(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder / kSummary, error)) return absl::OkStatus();
  return Invalid(folder.string(), " holds a finished run, and no checkpoint to resume from; ",
                 "choose a new --job-dir, or pass --overwrite");
}

absl::Status SetAsideResults(const fs::path& folder) {
  std::error_code error;
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(aside, error); ++number) {
    aside = folder / kLogs / absl::StrCat("attempt-", number);
  }
  for (const fs::path& path : FindResults(folder)) {
    fs::create_directories(aside, error);
    fs::rename(path, aside / path.filename(), error);
    if (error) return Invalid("cannot move ", path.string(), ": ", error.message());
  }
  return absl::OkStatus();
}

absl::Status MarkIncomplete(const fs::path& folder) { return Remove(folder / kSummary); }

absl::Status PublishSchedulerAddress(const fs::path& folder, const std::string& address) {
  if (folder.empty()) return absl::OkStatus();
  // If the folder cannot be made, the write says why. File systems without locks go unguarded.
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const int held = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(held, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Invalid("another job is running in ", folder.string());
  }
  return OutputFile::Replace(folder / kSchedulerAddress, {{std::string_view(address), "\n"}});
}

std::optional<std::string> ReadSchedulerAddress(const fs::path& folder) {
  std::string address;
  if (folder.empty() || !(std::ifstream(folder / kSchedulerAddress) >> address))
    return std::nullopt;
  return address;
}

void RemoveSchedulerAddress(const fs::path& folder) {
  std::error_code ignored;
  if (!folder.empty()) fs::remove(folder / kSchedulerAddress, ignored);
}

}  // namespace kvtrain::job_folder
