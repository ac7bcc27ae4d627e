#include "tools/launch/job_folder_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/transport/security.h"
#include "scheduler/state_file.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTokenFile = "launcher.lock";

absl::Status WriteSynced(const fs::path& path, int flags, mode_t mode, const std::string& text) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode);
  const absl::Cleanup closer = [fd] { close(fd); };
  if (fd >= 0 && write(fd, text.data(), text.size()) == std::ssize(text) && fsync(fd) == 0) {
    return absl::OkStatus();
  }
  return Invalid("cannot write ", path.string(), ": ", std::strerror(errno));
}

void RemoveFile(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobFolderLock>> JobFolderLock::Take(const std::string& job_dir) {
  std::unique_ptr<JobFolderLock> folder_lock(new JobFolderLock);
  std::error_code error;
  if (job_dir.empty()) {
    std::string path = fs::temp_directory_path(error) / "kvtrain-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) {
      return Invalid("cannot make ", path, ": ", std::strerror(errno));
    }
    folder_lock->folder_ = path;
    folder_lock->is_temporary_ = true;
    return folder_lock;
  }

  folder_lock->folder_ = job_dir;
  KVTRAIN_ASSIGN(folder_lock->lock_, FolderLock::Take(job_dir, folder_lock->job_));
  // A launcher that was killed has left its token and its secret. Any other secret file is the
  // user's.
  const char* given = std::getenv("KVTRAIN_SECRET_FILE");
  const fs::path secret = folder_lock->folder_ / kSecretFile;
  if (fs::exists(folder_lock->token_file(), error) &&
      (given == nullptr || !fs::equivalent(given, secret, error))) {
    RemoveFile(secret);
  }
  folder_lock->token_ = NewSecret();
  KVTRAIN_TRY(
      WriteSynced(folder_lock->token_file(), O_TRUNC | O_NOFOLLOW, 0666, folder_lock->token_));
  folder_lock->RemoveSchedulerFiles();
  return folder_lock;
}

JobFolderLock::~JobFolderLock() {
  std::error_code ignored;
  if (is_temporary_) fs::remove_all(folder_, ignored);
  if (!lock_) return;
  if (stored_secret_) RemoveFile(folder_ / kSecretFile);
  RemoveFile(token_file());
}

std::string JobFolderLock::token_file() const { return is_temporary_ ? "" : folder_ / kTokenFile; }

absl::Status JobFolderLock::StoreSecret(const std::string& secret) {
  if (is_temporary_) return absl::OkStatus();
  KVTRAIN_TRY(WriteSynced(folder_ / kSecretFile, O_EXCL, 0600, secret + "\n"));
  stored_secret_ = true;
  return absl::OkStatus();
}

void JobFolderLock::RemoveSchedulerFiles() const {
  // A script may keep a learning rate scheduler's state under the same name.
  if (IsStateFile(state_file())) RemoveFile(state_file());
  job_folder::RemoveSchedulerAddress(folder_);
}

}  // namespace kvtrain
