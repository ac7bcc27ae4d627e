#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "kvstore/base/time.h"
#include "worker/data/follow/segment.h"

namespace kvtrain {

// The first pass over a followed file. It finds any error before an example is learned, and cuts
// the examples that are new into segments. The cuts depend on nothing but the file and the sizes.
class FileCheck {
 public:
  // `learned` is what the run has learned of an earlier version of the file. A step of all workers
  // takes `step_examples`.
  FileCheck(ArrivedFile file, std::unique_ptr<ExampleReader> reader, Prefix learned,
            uint64_t step_examples)
      : file_(std::move(file)),
        reader_(std::move(reader)),
        learned_(learned),
        step_examples_(step_examples) {}

  // Reads on until the deadline, and returns whether it has reached the end.
  absl::StatusOr<bool> Advance(Time deadline);

  const ArrivedFile& file() const { return file_; }
  // These are for a check that has reached the end.
  bool starts_as_learned() const { return start_ == learned_ || start_.examples > 0; }
  const Prefix& whole() const { return reader_->prefix(); }
  std::deque<Segment> TakeSegments() { return std::move(segments_); }

 private:
  void Count(const Example& example);
  void EndSegment();

  const ArrivedFile file_;
  const std::unique_ptr<ExampleReader> reader_;
  const Prefix learned_;
  const uint64_t step_examples_;

  // Where the first segment starts.
  Prefix start_;
  std::deque<Segment> segments_;
  // Since the last segment's end.
  uint64_t examples_ = 0;
  uint64_t features_ = 0;
};

}  // namespace kvtrain
