#include "worker/data/follow/arrivals.h"

#include <string>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<Arrivals> Arrivals::Open(const FollowedSource& source) {
  Arrivals arrivals;
  std::string files = source.data.train;
  if (source.is_spooled) {
    KVTRAIN_ASSIGN(spool::Reader spool, spool::Reader::Open(files));
    files = spool.root();
    arrivals.spool_ = std::move(spool);
  }
  KVTRAIN_ASSIGN(FilePattern pattern, FilePattern::Parse(files, source.job_dir));
  arrivals.watch_ = std::make_unique<FolderWatch>(std::move(pattern), source.on_warning);
  return arrivals;
}

absl::Status Arrivals::Look(Duration wait) {
  if (spool_ && !has_seen_end_ && queue_.empty()) {
    KVTRAIN_ASSIGN(has_seen_end_, spool_->HasEnded());
    // The last chunk was written before the end was, so this listing has it.
    if (has_seen_end_) watch_->ListSoon();
  }
  for (ArrivedFile& file : watch_->Await(queue_.empty() && !has_ended() ? wait : Duration()))
    queue_.push_back(std::move(file));
  return absl::OkStatus();
}

std::optional<ArrivedFile> Arrivals::Take() {
  if (queue_.empty()) return std::nullopt;
  ArrivedFile file = std::move(queue_.front());
  queue_.pop_front();
  if (spool_) spool_->Take(file.path);
  return file;
}

}  // namespace kvtrain
