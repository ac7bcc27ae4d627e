#include "tools/launch/folder_claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/net/security.h"
#include "worker/report/job_folder.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockFile = "launcher.lock";

// File systems without locks go unguarded.
bool IsHeldByAnother(int fd) { return flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; }

absl::Status Fill(int fd, const fs::path& path, const std::string& text) {
  if (fd >= 0 && ftruncate(fd, 0) == 0 && write(fd, text.data(), text.size()) == std::ssize(text) &&
      fsync(fd) == 0) {
    return absl::OkStatus();
  }
  return Invalid("cannot write ", path.string(), ": ", std::strerror(errno));
}

void RemoveFile(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FolderClaim>> FolderClaim::Take(const std::string& job_dir) {
  std::unique_ptr<FolderClaim> claim(new FolderClaim);
  std::error_code error;
  if (job_dir.empty()) {
    std::string path = fs::temp_directory_path(error) / "kvtrain-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) {
      return Invalid("cannot make ", path, ": ", std::strerror(errno));
    }
    claim->folder_ = path;
    claim->is_private_ = true;
    return claim;
  }

  claim->folder_ = job_dir;
  fs::create_directories(job_dir, error);
  if (error) return Invalid("cannot make ", job_dir, ": ", error.message());
  // A scheduler that was started by hand holds the folder itself.
  const int folder = open(job_dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const absl::Cleanup release = [folder] { close(folder); };
  if (IsHeldByAnother(folder)) return Invalid("another job is running in ", job_dir);
  const int lock = open(claim->mark_file().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock >= 0 && IsHeldByAnother(lock)) {
    close(lock);
    return Invalid("another job is running in ", job_dir);
  }
  claim->lock_ = lock;
  claim->mark_ = NewSecret();
  KVTRAIN_TRY(Fill(lock, claim->mark_file(), claim->mark_));
  claim->ForgetScheduler();
  RemoveFile(claim->folder_ / kSecretFile);
  return claim;
}

FolderClaim::~FolderClaim() {
  std::error_code ignored;
  if (is_private_) fs::remove_all(folder_, ignored);
  if (lock_ < 0) return;
  RemoveFile(folder_ / kSecretFile);
  RemoveFile(mark_file());
  close(lock_);
}

std::string FolderClaim::mark_file() const { return is_private_ ? "" : folder_ / kLockFile; }

absl::Status FolderClaim::KeepSecret(const std::string& secret) const {
  if (is_private_) return absl::OkStatus();
  const fs::path path = folder_ / kSecretFile;
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const absl::Cleanup closer = [fd] { close(fd); };
  return Fill(fd, path, secret + "\n");
}

void FolderClaim::ForgetScheduler() const {
  RemoveFile(state_file());
  job_folder::RemoveSchedulerAddress(folder_);
}

}  // namespace kvtrain
