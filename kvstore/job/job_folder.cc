#include "kvstore/job/job_folder.h"

#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kvstore/blob/blob.h"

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

std::string CheckpointsOf(const fs::path& folder) {
  return blob::IsRemote(folder) ? blob::Absolute(folder / kCheckpoints)
                                : fs::absolute(folder / kCheckpoints);
}

std::string ModelOf(const std::filesystem::path& path) {
  const absl::StatusOr<blob::Entry> found = blob::Stat(path);
  const bool is_folder = found.ok() ? found->is_folder : blob::IsRemote(path);
  return is_folder ? path / kModel : path;
}

absl::Status PublishSchedulerAddress(const fs::path& folder, const std::string& address) {
  if (folder.empty()) return absl::OkStatus();
  return blob::Write(folder / kSchedulerAddress, address + "\n");
}

absl::StatusOr<std::string> ReadSchedulerAddress(const fs::path& folder) {
  if (folder.empty()) return std::string();
  absl::StatusOr<std::string> address = blob::Read(folder / kSchedulerAddress);
  // A local file may be unreadable for a moment, while it is replaced over a network.
  if (!address.ok() && (absl::IsNotFound(address.status()) || !blob::IsRemote(folder))) {
    return std::string();
  }
  if (address.ok()) absl::StripAsciiWhitespace(&*address);
  return address;
}

void RemoveSchedulerAddress(const fs::path& folder) {
  if (!folder.empty()) blob::Remove(folder / kSchedulerAddress).IgnoreError();
}

}  // namespace kvtrain::job_folder
