#include "server/storage/disk/scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kScratchPrefix = "kvtrain-rows-";
// Its owner holds a lock on this file for as long as it lives.
constexpr const char* kOwnerFile = "owner.lock";

void RemoveAbandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(kScratchPrefix)) continue;
    const int lock = open((entry.path() / kOwnerFile).c_str(), O_RDWR | O_CLOEXEC);
    if (lock < 0) continue;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) fs::remove_all(entry.path(), ignored);
    close(lock);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ScratchFolder>> ScratchFolder::Make(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) return Invalid(error.message());
  RemoveAbandoned(parent);
  std::string name = fs::absolute(parent / kScratchPrefix, error).string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return Invalid(std::strerror(errno));
  std::unique_ptr<ScratchFolder> folder(new ScratchFolder(name));

  // The file gets its name only once it is locked, or another process might find it free.
  const fs::path unnamed = folder->path_ / "new.lock";
  folder->lock_ = open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (folder->lock_ < 0 || flock(folder->lock_, LOCK_EX) != 0 ||
      rename(unnamed.c_str(), (folder->path_ / kOwnerFile).c_str()) != 0) {
    return Invalid(std::strerror(errno));
  }
  return folder;
}

void ScratchFolder::Remove() const {
  // The folder is first renamed, so that a thread that still writes can add no file to it.
  const fs::path removed = path_.string() + "-removed";
  std::error_code error;
  fs::rename(path_, removed, error);
  fs::remove_all(error ? path_ : removed, error);
}

ScratchFolder::~ScratchFolder() {
  Remove();
  if (lock_ >= 0) close(lock_);
}

}  // namespace kvtrain
