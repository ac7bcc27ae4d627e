#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kvstore/base/time.h"
#include "kvstore/options.h"
#include "worker/data/follow/file_pattern.h"
#include "worker/data/follow/file_status.h"

namespace kvtrain {

// One version of a file. The numbers are hashes.
struct ArrivedFile {
  std::string path;
  // It outlasts a rename if the file system records times of creation, and is otherwise the path's.
  uint64_t id = 0;
  // Of the path below the followed folder, without any ".gz".
  uint64_t name = 0;
  // FileStatus::Stamp.
  uint64_t stamp = 0;
};

// Finds the files that are new or have changed, once they are no longer being written. Listings
// find them all, and inotify finds most of them sooner.
class FolderWatch {
 public:
  FolderWatch(FilePattern pattern, WarningHandler on_warning);
  FolderWatch(const FolderWatch&) = delete;
  FolderWatch& operator=(const FolderWatch&) = delete;
  ~FolderWatch();

  // Returns each version of a file once, in order of name, and waits up to `wait` for the first.
  // Files of no bytes are left out.
  std::vector<ArrivedFile> Await(Duration wait);
  // Has a later Await return the file again.
  void Repeat(const ArrivedFile& file, Duration delay);
  // Has the next Await list the folder.
  void ListSoon() { next_listing_ = Time(); }

  // Whether the last listing succeeded, and every file that is known has been returned.
  bool is_up_to_date() const { return listed_ && waiting_.empty(); }
  // Whether the file is still there, under any name.
  bool Holds(const ArrivedFile& file) const;
  // The ids of the files that are there, or nothing if the last listing failed.
  std::optional<absl::flat_hash_set<uint64_t>> PresentIds() const;

 private:
  enum class Event : uint8_t { kNone, kWritten, kClosed, kRenamed };

  struct Known {
    uint64_t id = 0;
    uint64_t returned_stamp = 0;
    uint64_t listing = 0;
  };

  // A file that has yet to be returned.
  struct Waiting {
    FileStatus status;
    Time unchanged_since = Clock::now();
    Time first_seen = Clock::now();
    Time next_look;
    Event last_event = Event::kNone;
    bool was_reported = false;
  };

  void ListAll();
  // Returns false if the files that it did not find may yet be there.
  bool List(const std::filesystem::path& relative);
  void ReadEvents();
  void OnEvent(const std::filesystem::path& relative, uint32_t mask);
  std::vector<ArrivedFile> TakeFinished();
  bool IsFinished(const std::filesystem::path& path, Waiting& file);

  const FilePattern pattern_;
  const WarningHandler on_warning_;
  const bool is_remote_;
  const bool on_local_disk_;
  // Negative for a remote folder, or if the host has no inotify instance left.
  const int inotify_;
  std::map<int, std::filesystem::path> watched_folders_;

  // These two are by the path below the root.
  absl::flat_hash_map<std::string, Known> known_;
  std::map<std::string, Waiting> waiting_;

  uint64_t listings_ = 0;
  bool listed_ = false;
  Time next_listing_;
  // The folders that could not be listed when they were last tried.
  std::set<std::filesystem::path> unreadable_;
};

}  // namespace kvtrain
