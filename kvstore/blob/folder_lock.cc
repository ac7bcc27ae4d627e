#include "kvstore/blob/folder_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/lease.h"
#include "kvstore/blob/revalidate.h"

namespace kvtrain {
namespace {

// Long enough for the processes of a job that was just killed to be gone.
constexpr Duration kLockTimeout = std::chrono::seconds(1);
// The pause between attempts is random, so that one of two jobs which start together wins.
constexpr int kMaxLockPauseMs = 40;

constexpr off_t kSchedulerByte = 0;
constexpr off_t kFirstJobByte = 2;
constexpr off_t kToTheEnd = 0;

// The descriptors of this process's locks. A forked child, such as a DataLoader's, closes them,
// since it would otherwise hold the folder after its parent's death.
struct OpenLocks {
  static OpenLocks& Get() {
    static OpenLocks* const locks = [] {
      pthread_atfork([] { Get().mutex.lock(); }, [] { Get().mutex.unlock(); },
                     [] {
                       for (int* descriptor : Get().all) close(std::exchange(*descriptor, -1));
                       Get().mutex.unlock();
                     });
      return new OpenLocks;
    }();
    return *locks;
  }

  std::mutex mutex;
  std::set<int*> all;
};

// Returns false only if another process holds a conflicting lock.
bool SetLock(int descriptor, int16_t type, off_t start, off_t length) {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return fcntl(descriptor, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool IsLockedByAnother(int descriptor, off_t start, off_t length) {
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return fcntl(descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace

absl::StatusOr<std::unique_ptr<FolderLock>> FolderLock::Take(const std::filesystem::path& folder,
                                                             uint64_t job, Holder holder) {
  if (blob::IsRemote(folder)) {
    std::unique_ptr<FolderLock> lock(new FolderLock(blob::Absolute(folder)));
    KVTRAIN_ASSIGN(lock->lease_, blob::Lease::Take(lock->path_, job, holder == Holder::kScheduler));
    if (lock->lease_) return lock;
    return Invalid("another job is running in ", lock->path_.string());
  }
  // A job would otherwise leave its results in a local folder with a name such as "gs:".
  if (const std::string first = folder.empty() ? "" : *folder.begin();
      first.ends_with(':') && absl::StartsWith(folder.native(), first + "//")) {
    return Invalid("cannot use ", first, "// paths; a folder is local, or s3://BUCKET/PREFIX");
  }
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(folder / kFolderLockFile, error);
  std::random_device entropy;
  for (const Time deadline = Clock::now() + kLockTimeout;;) {
    const bool last_try = Clock::now() >= deadline;
    std::unique_ptr<FolderLock> lock(new FolderLock(path));
    // A departing holder may remove the folder meanwhile, so NotFound is retried too.
    const absl::Status opened = lock->Open();
    if (!opened.ok() && (last_try || !absl::IsNotFound(opened))) return Invalid(opened.message());
    if (opened.ok() && lock->TryLock(job, holder)) return lock;
    lock.reset();
    if (last_try) return Invalid("another job is running in ", folder.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(entropy() % kMaxLockPauseMs));
  }
}

absl::Status FolderLock::Open() {
  const auto cannot = [&](const char* verb, int cause) {
    return absl::Status(
        cause == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument,
        absl::StrCat("cannot ", verb, " ", path_.parent_path().string(), ": ",
                     std::strerror(cause)));
  };
  blob::Revalidate(path_);
  for (std::filesystem::path each = path_.parent_path();
       access(each.c_str(), F_OK) != 0 && errno == ENOENT && each.has_relative_path();
       each = each.parent_path()) {
    created_folders_.push_back(each);
  }
  std::error_code error;
  std::filesystem::create_directories(path_.parent_path(), error);
  if (error) return cannot("make", error.value());

  OpenLocks& locks = OpenLocks::Get();
  const std::lock_guard guard(locks.mutex);
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  const int cause = errno;
  // The file may be another user's, and a shared lock needs only the right to read.
  if (descriptor_ < 0) descriptor_ = open(path_.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor_ < 0) return cannot("write in", cause);
  locks.all.insert(&descriptor_);
  return absl::OkStatus();
}

bool FolderLock::TryLock(uint64_t job, Holder holder) const {
  const off_t own = kFirstJobByte + static_cast<off_t>(job % (uint64_t{1} << 62));
  return SetLock(descriptor_, F_RDLCK, own, 1) &&
         (holder != Holder::kScheduler || SetLock(descriptor_, F_WRLCK, kSchedulerByte, 1)) &&
         !IsLockedByAnother(descriptor_, kSchedulerByte + 1, own - kSchedulerByte - 1) &&
         !IsLockedByAnother(descriptor_, own + 1, kToTheEnd) && IsIntact();
}

bool FolderLock::IsIntact() const {
  if (lease_) return lease_->IsHeld();
  blob::Revalidate(path_);
  struct stat held {};
  struct stat named {};
  return fstat(descriptor_, &held) == 0 && stat(path_.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

FolderLock::~FolderLock() {
  OpenLocks& locks = OpenLocks::Get();
  const std::lock_guard guard(locks.mutex);
  locks.all.erase(&descriptor_);
  if (descriptor_ < 0) return;
  // Unlocking first lets one of two holders that leave together find itself the last.
  SetLock(descriptor_, F_UNLCK, 0, kToTheEnd);
  const bool can_write = (fcntl(descriptor_, F_GETFL) & O_ACCMODE) == O_RDWR;
  if (can_write && SetLock(descriptor_, F_WRLCK, 0, kToTheEnd) && IsIntact()) unlink(path_.c_str());
  close(descriptor_);
  for (const std::filesystem::path& folder : created_folders_) rmdir(folder.c_str());
}

}  // namespace kvtrain
