#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain::loop {

// The data of a run that has no end of its own. It comes in segments, each of which the loop takes
// for a short epoch, and the run publishes checkpoints between them.
class Stream {
 public:
  struct News {
    // Describes the next segment to ReadSegment, or is empty if there is none yet.
    std::string segment;
    uint64_t examples = 0;
    bool has_ended = false;
  };

  virtual ~Stream() = default;

  // Every worker gets this call. If any returns false, the segment is dropped.
  virtual bool ReadSegment(const std::string& segment) = 0;

  // Only the leader gets the rest. This waits up to `wait` for a segment.
  virtual absl::StatusOr<News> Poll(Duration wait) = 0;
  // Whether the run should publish, though it may have learned nothing since it last did.
  virtual bool IsPublishedDamaged() = 0;
  // A save in the background has been committed.
  virtual absl::Status OnPublished() = 0;
};

}  // namespace kvtrain::loop
