#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "worker/data/follow/arrivals.h"
#include "worker/data/follow/file_check.h"
#include "worker/data/follow/limited_warnings.h"
#include "worker/data/follow/read_ledger.h"

namespace kvtrain {

// Chooses what a followed run learns next, so that it learns each example of each good file once.
// Only the run's leader has one. All that outlives it is in the ledger.
class Inbox {
 public:
  // `source` and `format` must outlive it. A step of all workers takes `step_examples`.
  static absl::StatusOr<std::unique_ptr<Inbox>> Open(const FollowedSource& source,
                                                     const ExampleFormat& format, Table ledger,
                                                     uint64_t step_examples);

  // Waits up to `wait` for a file, and checks files for a fraction of a second at most. If the last
  // segment was not committed, its file is checked anew.
  absl::StatusOr<std::optional<Segment>> Next(Duration wait);
  // Records that a segment has been learned, even one that an earlier leader chose. It may be
  // repeated.
  absl::Status Commit(const Segment& segment);

  // Whether standard input has ended, and all of it has been learned.
  bool has_ended() const { return arrivals_.has_ended() && !check_ && segments_.empty(); }
  // Removes the spool's chunks that `checkpoints` newer ones hold.
  absl::Status OnPublished(uint64_t checkpoints);
  // Removes what is left of the spool, once the run has saved all of standard input.
  void RemoveSpool();

 private:
  struct LearnedChunk {
    ArrivedFile file;
    uint64_t publishes;
  };

  Inbox(const FollowedSource& source, const ExampleFormat& format, Arrivals arrivals,
        ReadLedger ledger, uint64_t step_examples);

  absl::Status StartCheck(const ArrivedFile& file);
  absl::Status AdvanceCheck(FileCheck& check, Time deadline);
  absl::Status SetAside(const ArrivedFile& file, const absl::Status& cause);
  // Whether the file is still that version. If it is gone, it warns that `unread` is lost.
  bool IsCurrent(const ArrivedFile& file, const char* unread);
  void OnLearned(const ArrivedFile& file);
  absl::Status ForgetRemovedFiles();

  const FollowedSource& source_;
  const ExampleFormat& format_;
  const uint64_t step_examples_;
  Arrivals arrivals_;
  ReadLedger ledger_;

  // The present file is either being checked, or has these segments left.
  std::unique_ptr<FileCheck> check_;
  std::deque<Segment> segments_;
  bool has_offered_ = false;

  bool has_looked_ = false;
  Time next_forgetting_;
  // By id, for the ledger's files that are not there.
  absl::flat_hash_map<uint64_t, Time> missing_since_;

  uint64_t publishes_ = 0;
  std::deque<LearnedChunk> learned_chunks_;

  std::set<std::string> extra_columns_;
  LimitedWarnings bad_lines_;
  LimitedWarnings replacements_;
};

}  // namespace kvtrain
