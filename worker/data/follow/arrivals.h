#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "worker/data/follow/folder_watch.h"
#include "worker/data/follow/followed_source.h"
#include "worker/data/follow/spool.h"

namespace kvtrain {

// The queue of a followed source's finished files, whether a folder's or the spool's.
class Arrivals {
 public:
  static absl::StatusOr<Arrivals> Open(const FollowedSource& source);

  // Adds the files that have arrived. If the queue is empty, it waits up to `wait` for one.
  absl::Status Look(Duration wait);
  // The queue's first file, or nothing.
  std::optional<ArrivedFile> Take();
  // Whether standard input has ended, and all of it has been taken.
  bool has_ended() const { return has_seen_end_ && queue_.empty() && watch_->is_up_to_date(); }

  std::deque<ArrivedFile>& queue() { return queue_; }
  FolderWatch& watch() { return *watch_; }
  // Null for a folder.
  const spool::Reader* spool() const { return spool_ ? &*spool_ : nullptr; }

 private:
  std::optional<spool::Reader> spool_;
  std::unique_ptr<FolderWatch> watch_;
  std::deque<ArrivedFile> queue_;
  bool has_seen_end_ = false;
};

}  // namespace kvtrain
