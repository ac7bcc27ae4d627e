#include "worker/data/follow/folder_watch.h"

#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/strip.h"
#include "kernels/portable.h"
#include "kernels/random.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr Duration kLocalListingInterval = milliseconds(250);
constexpr Duration kRemoteListingInterval = milliseconds(500);
// Listings of a large folder take at most this share of the time.
constexpr int kTimePerListing = 20;
constexpr Duration kLookInterval = milliseconds(25);

// How long a file must have stayed the same. One that was closed may be about to be renamed.
constexpr Duration kQuietIfClosed = milliseconds(100);
constexpr Duration kQuietIfCutOff = seconds(1);
constexpr Duration kQuietIfUnknown = seconds(5);
// A change that no close follows may also be one of the file's time or length alone.
constexpr Duration kQuietIfNotSeenToClose = seconds(60);
constexpr Duration kLongWrite = seconds(60);

constexpr uint32_t kWatchedEvents =
    IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE | IN_ONLYDIR;

uint64_t HashOfPath(absl::string_view path) { return XXH3_64bits(path.data(), path.size()); }

// Inode numbers alone are used again, and on some network file systems change with each mount.
uint64_t IdOfFile(const std::string& relative, const FileStatus& status) {
  if (status.created == 0) return HashOfPath(relative);
  return Scramble(Scramble(status.inode) ^ static_cast<uint64_t>(status.created));
}

// Whether a file with this name fails to be read if it is unfinished.
bool MarksItsEnd(const std::filesystem::path& path) {
  constexpr std::array kExtensions = {".gz", ".zst", ".parquet", ".feather"};
  return std::ranges::find(kExtensions, path.extension().native()) != kExtensions.end();
}

}  // namespace

FolderWatch::FolderWatch(FilePattern pattern, WarningHandler on_warning)
    : pattern_(std::move(pattern)),
      on_warning_(std::move(on_warning)),
      is_remote_(blob::IsRemote(pattern_.root())),
      on_local_disk_(IsOnLocalDisk(pattern_.root())),
      inotify_(is_remote_ ? -1 : inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

FolderWatch::~FolderWatch() {
  if (inotify_ >= 0) close(inotify_);
}

std::vector<ArrivedFile> FolderWatch::Await(Duration wait) {
  for (const Time deadline = Clock::now() + wait;;) {
    ReadEvents();
    if (Clock::now() >= next_listing_) ListAll();
    std::vector<ArrivedFile> files = TakeFinished();
    const Time now = Clock::now();
    if (!files.empty() || now >= deadline) return files;
    if (!waiting_.empty()) {
      // A file that is being written would end a poll at every write.
      std::this_thread::sleep_until(std::min(deadline, now + kLookInterval));
      continue;
    }
    pollfd events{inotify_, POLLIN, 0};
    const Duration left = std::max(Duration(), std::min(deadline, next_listing_) - now);
    poll(&events, 1, static_cast<int>(std::chrono::ceil<milliseconds>(left).count()));
  }
}

void FolderWatch::Repeat(const ArrivedFile& file, Duration delay) {
  const auto known =
      known_.find(std::filesystem::path(file.path).lexically_relative(pattern_.root()).native());
  if (known == known_.end()) return;
  known->second.returned_stamp = 0;
  waiting_[known->first].next_look = Clock::now() + delay;
}

// An object has no other name, and the last listing may be older than its removal.
bool FolderWatch::Holds(const ArrivedFile& file) const {
  return !is_remote_ && std::any_of(known_.begin(), known_.end(), [&](const auto& each) {
    return each.second.id == file.id && StatLocalFile(pattern_.root() / each.first).ok();
  });
}

std::optional<absl::flat_hash_set<uint64_t>> FolderWatch::PresentIds() const {
  if (!listed_) return std::nullopt;
  absl::flat_hash_set<uint64_t> ids;
  for (const auto& [relative, known] : known_) ids.insert(known.id);
  return ids;
}

void FolderWatch::ListAll() {
  const Time start = Clock::now();
  ++listings_;
  listed_ = List("");
  for (auto it = known_.begin(); listed_ && it != known_.end();) {
    if (it->second.listing == listings_) {
      ++it;
    } else {
      waiting_.erase(it->first);
      known_.erase(it++);
    }
  }
  const Time now = Clock::now();
  // After a failure, the time went into retries.
  next_listing_ = now + std::max(is_remote_ ? kRemoteListingInterval : kLocalListingInterval,
                                 listed_ ? kTimePerListing * (now - start) : Duration());
}

bool FolderWatch::List(const std::filesystem::path& relative) {
  const std::filesystem::path folder =
      relative.empty() ? pattern_.root() : pattern_.root() / relative;
  if (inotify_ >= 0) {
    const int watch = inotify_add_watch(inotify_, folder.c_str(), kWatchedEvents);
    if (watch >= 0) watched_folders_[watch] = relative;
  }
  const absl::StatusOr<std::vector<FileStatus>> entries = ListFileStatuses(folder);
  if (!entries.ok()) {
    if (absl::IsNotFound(entries.status()) && (is_remote_ || !relative.empty())) return true;
    if (unreadable_.insert(relative).second)
      on_warning_(absl::StrCat(entries.status().message(), "; it will be tried again"));
    // One subfolder of another user must not keep every listing from counting.
    return !is_remote_ && !relative.empty();
  }
  unreadable_.erase(relative);
  bool complete = true;
  for (const FileStatus& status : *entries) {
    const std::filesystem::path path = relative / status.name;
    if (!pattern_.Matches(path, status.is_folder)) continue;
    if (status.is_folder) {
      complete &= List(path);
      continue;
    }
    Known& known = known_[path.native()];
    known.id = IdOfFile(path, status);
    known.listing = listings_;
    if (known.returned_stamp == status.Stamp()) continue;
    Waiting& file = waiting_[path.native()];
    if (is_remote_) file.status = status;
  }
  return complete;
}

void FolderWatch::ReadEvents() {
  std::array<char, 16 << 10> buffer;
  // A busy folder must not hold this up for ever.
  for (int reads = 0; inotify_ >= 0 && reads < 64; ++reads) {
    const ssize_t bytes = read(inotify_, buffer.data(), buffer.size());
    if (bytes <= 0) return;
    for (const char* next = buffer.data(); next < buffer.data() + bytes;) {
      const auto event = LoadAt<inotify_event>(next);
      const char* const name = next + sizeof(inotify_event);
      next = name + event.len;
      if ((event.mask & IN_Q_OVERFLOW) != 0) ListSoon();
      if ((event.mask & IN_IGNORED) != 0) watched_folders_.erase(event.wd);
      const auto folder = watched_folders_.find(event.wd);
      if (event.len > 0 && folder != watched_folders_.end())
        OnEvent(folder->second / name, event.mask);
    }
  }
}

void FolderWatch::OnEvent(const std::filesystem::path& relative, uint32_t mask) {
  const bool is_folder = (mask & IN_ISDIR) != 0;
  if (!pattern_.Matches(relative, is_folder)) return;
  if ((mask & (IN_DELETE | IN_MOVED_FROM)) != 0) {
    waiting_.erase(relative.native());
    known_.erase(relative.native());
  } else if (is_folder) {
    List(relative);
  } else {
    Event& last = waiting_[relative.native()].last_event;
    if ((mask & IN_MODIFY) != 0) last = Event::kWritten;
    if ((mask & IN_CLOSE_WRITE) != 0) last = Event::kClosed;
    if ((mask & IN_MOVED_TO) != 0) last = Event::kRenamed;
  }
}

std::vector<ArrivedFile> FolderWatch::TakeFinished() {
  std::vector<ArrivedFile> files;
  const Time now = Clock::now();
  // Returns whether the file needs no more looks.
  const auto look = [&](const std::string& relative, Waiting& file) {
    if (now < file.next_look) return false;
    const std::filesystem::path path = pattern_.root() / relative;
    const absl::StatusOr<FileStatus> status = is_remote_ ? file.status : StatLocalFile(path);
    if (!status.ok() && !absl::IsNotFound(status.status())) {
      if (!std::exchange(file.was_reported, true))
        on_warning_(absl::StrCat(status.status().message(), "; it will be tried again"));
      file.next_look = now + kQuietIfUnknown;
      return false;
    }
    // An object that Repeat has named gets its status from the next listing.
    if (!status.ok() || status->is_folder || status->name.empty()) return true;
    if (std::exchange(file.status, *status).Stamp() != status->Stamp()) file.unchanged_since = now;
    Known& known = known_[relative];
    known = {IdOfFile(relative, *status), known.returned_stamp, listings_};
    if (known.returned_stamp == status->Stamp()) return true;
    if (status->bytes > 0 && !is_remote_ && !IsFinished(path, file)) {
      file.next_look = now + kLookInterval;
      return false;
    }
    known.returned_stamp = status->Stamp();
    if (status->bytes > 0) {
      files.push_back({path, known.id,
                       HashOfPath(absl::StripSuffix(absl::StripSuffix(relative, ".gz"), ".zst")),
                       known.returned_stamp});
    }
    return true;
  };
  for (auto it = waiting_.begin(); it != waiting_.end();)
    it = look(it->first, it->second) ? waiting_.erase(it) : std::next(it);
  return files;
}

bool FolderWatch::IsFinished(const std::filesystem::path& path, Waiting& file) {
  const Time now = Clock::now();
  const Writers writers = on_local_disk_ ? FindWriters(path) : Writers::kUnknown;
  if (writers == Writers::kSome) {
    if (now - file.first_seen > kLongWrite && !std::exchange(file.was_reported, true))
      on_warning_(path.string() + " is still open for writing, and will be read once it is closed");
    return false;
  }
  if (file.last_event == Event::kRenamed) return true;
  Duration quiet = now - file.unchanged_since;
  if (on_local_disk_) {
    quiet = std::max<Duration>(quiet, std::chrono::system_clock::now().time_since_epoch() -
                                          std::chrono::nanoseconds(file.status.changed));
  }
  if (writers == Writers::kUnknown && file.last_event != Event::kClosed) {
    if (file.last_event == Event::kWritten) return quiet >= kQuietIfNotSeenToClose;
    // A write sets both times, and a rename only the first.
    if (file.status.changed <= file.status.modified) return quiet >= kQuietIfUnknown;
  }
  return quiet >= kQuietIfCutOff ||
         (quiet >= kQuietIfClosed && (MarksItsEnd(path) || EndsWithNewline(path)));
}

}  // namespace kvtrain
