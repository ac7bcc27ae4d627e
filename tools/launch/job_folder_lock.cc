#include "tools/launch/job_folder_lock.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/job/private_secret.h"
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

void RemoveFile(const fs::path& path) { blob::Remove(path).IgnoreError(); }

// A launcher that was killed has left its token and its secret. Any other secret file in a local
// folder is the user's.
void RemoveLeftSecret(const fs::path& folder) {
  std::error_code ignored;
  const char* given = std::getenv("KVTRAIN_SECRET_FILE");
  const absl::StatusOr<std::string> secret = StoredSecretFile(folder);
  if (secret.ok() && (blob::IsRemote(folder) || fs::exists(folder / kTokenFile, ignored)) &&
      (given == nullptr || !fs::equivalent(given, *secret, ignored))) {
    RemoveFile(*secret);
  }
}

}  // namespace

absl::StatusOr<std::string> StoredSecretFile(const std::string& job_dir) {
  if (!blob::IsRemote(job_dir)) return (fs::path(job_dir) / kSecretFile).string();
  KVTRAIN_ASSIGN(const std::string beside, PrivateSecretFile());
  const std::string url = blob::Absolute(job_dir);
  return absl::StrCat(beside, "-", absl::Hex(XXH3_64bits(url.data(), url.size())));
}

absl::StatusOr<std::unique_ptr<JobFolderLock>> JobFolderLock::Take(const std::string& job_dir) {
  std::unique_ptr<JobFolderLock> folder_lock(new JobFolderLock);
  folder_lock->folder_ = job_dir;
  if (!job_dir.empty()) {
    KVTRAIN_ASSIGN(folder_lock->lock_, FolderLock::Take(job_dir, folder_lock->job_));
    RemoveLeftSecret(job_dir);
    folder_lock->token_ = NewSecret();
    const std::string file = folder_lock->token_file();
    KVTRAIN_TRY(blob::IsRemote(file)
                    ? blob::Write(file, folder_lock->token_)
                    : WriteSynced(file, O_TRUNC | O_NOFOLLOW, 0666, folder_lock->token_));
  }
  if (job_dir.empty() || blob::IsRemote(job_dir)) {
    std::error_code ignored;
    std::string path = fs::temp_directory_path(ignored) / "kvtrain-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) {
      return Invalid("cannot make ", path, ": ", std::strerror(errno));
    }
    folder_lock->temporary_ = path;
  }
  folder_lock->RemoveSchedulerFiles();
  return folder_lock;
}

JobFolderLock::~JobFolderLock() {
  if (!temporary_.empty()) blob::RemoveFolder(temporary_).IgnoreError();
  if (!stored_secret_.empty()) RemoveFile(stored_secret_);
  if (lock_) RemoveFile(token_file());
}

std::string JobFolderLock::state_file() const {
  return (temporary_.empty() ? folder_ : temporary_) / kSchedulerStateFile;
}

std::string JobFolderLock::token_file() const {
  return folder_.empty() ? "" : folder_ / kTokenFile;
}

absl::Status JobFolderLock::StoreSecret(const std::string& secret) {
  if (folder_.empty()) return absl::OkStatus();
  KVTRAIN_ASSIGN(const std::string file, StoredSecretFile(folder_));
  KVTRAIN_TRY(WriteSynced(file, O_EXCL, 0600, secret + "\n"));
  stored_secret_ = file;
  return absl::OkStatus();
}

void JobFolderLock::RemoveSchedulerFiles() const {
  // A script may keep a learning rate scheduler's state under the same name.
  if (IsStateFile(state_file())) RemoveFile(state_file());
  job_folder::RemoveSchedulerAddress(folder_);
}

}  // namespace kvtrain
