#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/follow/example_reader.h"
#include "worker/data/follow/folder_watch.h"

namespace kvtrain {

// Consecutive examples of a checked file, few enough to hold in memory. A followed run learns one
// segment at a time, and saves only between two.
struct Segment {
  static absl::StatusOr<Segment> FromJson(const std::string& text);
  std::string ToJson() const;

  uint64_t examples() const { return end.examples - start.examples; }

  ArrivedFile file;
  std::vector<DecimalMark> marks;
  Prefix start;
  Prefix end;
  bool is_last = false;
};

// Keeps a file open from one segment to the next, so it may be removed or renamed meanwhile.
class SegmentReader {
 public:
  // `format` must outlive it.
  explicit SegmentReader(const ExampleFormat& format) : format_(format) {}

  // Replaces the examples of `data`. Returns an error if they are not those that were checked.
  absl::Status Read(const Segment& segment, Dataset& data, const OnProgress& on_progress);

 private:
  const ExampleFormat& format_;
  std::unique_ptr<ExampleReader> reader_;
  uint64_t stamp_ = 0;
  std::string path_;
};

}  // namespace kvtrain
