#include "worker/data/follow/file_check.h"

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// These bound how long a publish or a stop waits for a segment's end, and its memory.
constexpr uint64_t kMaxSegmentSteps = 256;
constexpr uint64_t kMaxSegmentFeatures = 1 << 21;

}  // namespace

absl::StatusOr<bool> FileCheck::Advance(Time deadline) {
  constexpr uint64_t kExamplesPerLook = 256;
  for (Example example;;) {
    KVTRAIN_ASSIGN(const bool found, reader_->Next(example));
    if (!found) break;
    Count(example);
    if (whole().examples % kExamplesPerLook == 0 && Clock::now() >= deadline) return false;
  }
  if (examples_ > 0) EndSegment();
  KVTRAIN_ASSIGN(const std::vector<DecimalMark> marks, reader_->FinishCheck());
  for (Segment& segment : segments_) segment.marks = marks;
  if (!segments_.empty()) segments_.back().is_last = true;
  return true;
}

void FileCheck::Count(const Example& example) {
  ++examples_;
  features_ += example.features.size();
  const Prefix& read = reader_->prefix();
  if (read == learned_ ||
      (read.examples + 1 == learned_.examples && read.digest == learned_.digest_before_last)) {
    start_ = read;
    segments_.clear();
    examples_ = features_ = 0;
  } else if (examples_ % step_examples_ == 0 &&
             (examples_ == kMaxSegmentSteps * step_examples_ || features_ >= kMaxSegmentFeatures)) {
    EndSegment();
  }
}

void FileCheck::EndSegment() {
  segments_.push_back({.file = file_,
                       .start = segments_.empty() ? start_ : segments_.back().end,
                       .end = reader_->prefix()});
  examples_ = features_ = 0;
}

}  // namespace kvtrain
