#include "tools/launch/folder_claim.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/read_start.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/transport/security.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMarkFile = "launcher.lock";

absl::Status WriteSynced(const fs::path& path, int flags, mode_t mode, const std::string& text) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode);
  const absl::Cleanup closer = [fd] { close(fd); };
  if (fd >= 0 && write(fd, text.data(), text.size()) == std::ssize(text) && fsync(fd) == 0) {
    return absl::OkStatus();
  }
  return Invalid("cannot write ", path.string(), ": ", std::strerror(errno));
}

// A script may keep a learning rate scheduler's state under the same name. Ours ends in a checksum.
bool IsSchedulerState(const fs::path& path) {
  const std::string bytes = ReadStart(path, 64 << 20);
  if (bytes.size() < sizeof(uint64_t)) return false;
  const size_t size = bytes.size() - sizeof(uint64_t);
  return LoadAt<uint64_t>(&bytes[size]) == XXH3_64bits(bytes.data(), size);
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
  KVTRAIN_ASSIGN(claim->lock_, FolderLock::Take(job_dir, claim->job_));
  // A launcher that was killed has left its mark and its secret. Any other secret is the user's.
  const char* given = std::getenv("KVTRAIN_SECRET_FILE");
  const fs::path secret = claim->folder_ / kSecretFile;
  if (fs::exists(claim->mark_file(), error) &&
      (given == nullptr || !fs::equivalent(given, secret, error))) {
    RemoveFile(secret);
  }
  claim->mark_ = NewSecret();
  KVTRAIN_TRY(WriteSynced(claim->mark_file(), O_TRUNC | O_NOFOLLOW, 0666, claim->mark_));
  claim->ForgetScheduler();
  return claim;
}

FolderClaim::~FolderClaim() {
  std::error_code ignored;
  if (is_private_) fs::remove_all(folder_, ignored);
  if (!lock_) return;
  if (keeps_secret_) RemoveFile(folder_ / kSecretFile);
  RemoveFile(mark_file());
}

std::string FolderClaim::mark_file() const { return is_private_ ? "" : folder_ / kMarkFile; }

absl::Status FolderClaim::KeepSecret(const std::string& secret) {
  if (is_private_) return absl::OkStatus();
  KVTRAIN_TRY(WriteSynced(folder_ / kSecretFile, O_EXCL, 0600, secret + "\n"));
  keeps_secret_ = true;
  return absl::OkStatus();
}

void FolderClaim::ForgetScheduler() const {
  if (IsSchedulerState(state_file())) RemoveFile(state_file());
  job_folder::RemoveSchedulerAddress(folder_);
}

}  // namespace kvtrain
