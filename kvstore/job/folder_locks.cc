#include "kvstore/job/folder_locks.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxRecentFolders = 32;

// One spelling for each folder.
std::filesystem::path CanonicalFolder(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(folder, ignored), ignored) /
         "";
}

}  // namespace

absl::Status FolderLocks::Take(const std::filesystem::path& folder, uint64_t job, Term term) {
  const std::lock_guard guard(mutex_);
  const std::filesystem::path name = CanonicalFolder(folder);
  auto found = std::find_if(held_.begin(), held_.end(),
                            [&](const Held& each) { return each.folder == name; });
  if (found == held_.end() || !found->lock->IsIntact()) {
    KVTRAIN_ASSIGN(std::unique_ptr<FolderLock> lock, FolderLock::Take(folder, job));
    if (found == held_.end()) found = held_.insert(found, {name, term, nullptr});
    found->lock = std::move(lock);
  }
  found->term = std::max(found->term, term);
  held_.splice(held_.begin(), held_, found);
  size_t recent = 0;
  held_.remove_if([&](const Held& each) {
    return each.term == Term::kWhileRecent && ++recent > kMaxRecentFolders;
  });
  return absl::OkStatus();
}

void FolderLocks::Release(const std::filesystem::path& folder) {
  const std::lock_guard guard(mutex_);
  held_.remove_if(
      [name = CanonicalFolder(folder)](const Held& each) { return each.folder == name; });
}

void FolderLocks::Clear() {
  const std::lock_guard guard(mutex_);
  held_.clear();
}

}  // namespace kvtrain
