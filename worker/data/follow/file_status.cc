#include "worker/data/follow/file_status.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

constexpr int64_t kNanosPerSecond = 1'000'000'000;

int64_t InNanoseconds(const statx_timestamp& time) {
  return time.tv_sec * kNanosPerSecond + time.tv_nsec;
}

absl::Status CannotLookAt(const std::filesystem::path& path, const std::error_code& error) {
  const std::string text = absl::StrCat("cannot read ", path.string(), ": ", error.message());
  return error == std::errc::no_such_file_or_directory ? absl::NotFoundError(text) : Invalid(text);
}

absl::StatusOr<std::vector<FileStatus>> ListObjectStatuses(const std::filesystem::path& folder) {
  KVTRAIN_ASSIGN(const std::vector<blob::Entry> entries, blob::List(folder));
  std::vector<FileStatus> statuses;
  statuses.reserve(entries.size());
  for (const blob::Entry& entry : entries)
    statuses.push_back(
        {entry.name, entry.is_folder, entry.bytes, entry.modified * kNanosPerSecond});
  return statuses;
}

}  // namespace

uint64_t FileStatus::Stamp() const {
  const std::array fields = {bytes, static_cast<uint64_t>(modified), static_cast<uint64_t>(changed),
                             inode};
  return XXH3_64bits(fields.data(), sizeof(fields)) | 1;
}

absl::StatusOr<FileStatus> StatLocalFile(const std::filesystem::path& path) {
  struct statx found = {};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &found) != 0)
    return CannotLookAt(path, {errno, std::generic_category()});
  if (!S_ISREG(found.stx_mode) && !S_ISDIR(found.stx_mode))
    return absl::NotFoundError(path.string() + " is a pipe or a device");
  return FileStatus{
      .name = path.filename(),
      .is_folder = S_ISDIR(found.stx_mode),
      .bytes = found.stx_size,
      .modified = InNanoseconds(found.stx_mtime),
      .changed = InNanoseconds(found.stx_ctime),
      .created = (found.stx_mask & STATX_BTIME) != 0 ? InNanoseconds(found.stx_btime) : 0,
      .inode = found.stx_ino};
}

absl::StatusOr<std::vector<FileStatus>> ListFileStatuses(const std::filesystem::path& folder) {
  if (blob::IsRemote(folder)) return ListObjectStatuses(folder);
  std::vector<FileStatus> statuses;
  std::error_code error;
  std::error_code ignored;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    absl::StatusOr<FileStatus> status = StatLocalFile(it->path());
    if (status.ok()) {
      if (!status->is_folder || !it->is_symlink(ignored)) statuses.push_back(*std::move(status));
    } else if (!absl::IsNotFound(status.status())) {
      // It is listed all the same, so that the attempt to read it reports the cause.
      statuses.push_back({.name = it->path().filename()});
    }
  }
  if (error) return CannotLookAt(folder, error);
  return statuses;
}

bool IsOnLocalDisk(const std::filesystem::path& folder) {
  constexpr uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<uint32_t, 7> kLocalTypes = {
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
      TMPFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, kZfsMagic};
  struct statfs found = {};
  return !blob::IsRemote(folder) && statfs(folder.c_str(), &found) == 0 &&
         std::ranges::count(kLocalTypes, static_cast<uint32_t>(found.f_type)) > 0;
}

// The kernel refuses a read lease on a file that is open for writing. A writer that opens it during
// the lease signals this process, so that signal is one that is ignored by default.
Writers FindWriters(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return Writers::kUnknown;
  Writers writers = Writers::kNone;
  if (fcntl(file, F_SETSIG, SIGURG) != 0 || fcntl(file, F_SETLEASE, F_RDLCK) != 0)
    writers = errno == EAGAIN ? Writers::kSome : Writers::kUnknown;
  close(file);
  return writers;
}

bool EndsWithNewline(const std::filesystem::path& path) {
  const int last = std::ifstream(path, std::ios::binary).seekg(-1, std::ios::end).get();
  return last == '\n' || last == '\r';
}

}  // namespace kvtrain
