#include "kvstore/job/folder_locks.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxRecentFolders = 32;

// One spelling for each folder.
std::filesystem::path CanonicalFolder(const std::filesystem::path& folder) {
  if (blob::IsRemote(folder)) return blob::Absolute(folder);
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(folder, ignored), ignored) /
         "";
}

}  // namespace

absl::Status FolderLocks::Take(const std::filesystem::path& folder, uint64_t job,
                               Lifetime lifetime) {
  const std::lock_guard guard(mutex_);
  const std::filesystem::path name = CanonicalFolder(folder);
  auto found = std::find_if(entries_.begin(), entries_.end(),
                            [&](const Entry& each) { return each.folder == name; });
  if (found == entries_.end() || !found->lock->IsIntact()) {
    KVTRAIN_ASSIGN(std::unique_ptr<FolderLock> lock, FolderLock::Take(folder, job));
    if (found == entries_.end()) found = entries_.insert(found, {name, lifetime, nullptr});
    found->lock = std::move(lock);
  }
  found->lifetime = std::max(found->lifetime, lifetime);
  entries_.splice(entries_.begin(), entries_, found);
  size_t recent = 0;
  entries_.remove_if([&](const Entry& each) {
    return each.lifetime == Lifetime::kWhileRecent && ++recent > kMaxRecentFolders;
  });
  return absl::OkStatus();
}

void FolderLocks::Release(const std::filesystem::path& folder) {
  const std::lock_guard guard(mutex_);
  entries_.remove_if(
      [name = CanonicalFolder(folder)](const Entry& each) { return each.folder == name; });
}

void FolderLocks::Clear() {
  const std::lock_guard guard(mutex_);
  entries_.clear();
}

}  // namespace kvtrain
