#include "kvstore/job/job_folder.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kvstore/blob/output_file.h"

namespace kvtrain::job_folder {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSchedulerAddress = "scheduler.address";

}  // namespace

std::string NewName() {
  return absl::StrCat("runs/",
                      absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()), "-",
                      getpid());
}

std::string CheckpointsOf(const fs::path& folder) { return fs::absolute(folder / kCheckpoints); }

absl::Status PublishSchedulerAddress(const fs::path& folder, const std::string& address) {
  if (folder.empty()) return absl::OkStatus();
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
