#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "worker/data/follow/arrivals.h"

namespace kvtrain {

// Waits until a new followed run has files from which to fix its columns, scales and classes. It
// takes only files that are good by themselves, and of those the largest group that agree.
class FirstFiles {
 public:
  // `source` must outlive it.
  FirstFiles(const FollowedSource& source, Arrivals arrivals)
      : source_(source), arrivals_(std::move(arrivals)) {}

  // Waits up to `wait` for a file. The result has the rules and the notes, and no examples.
  absl::StatusOr<std::optional<Data>> Poll(Duration wait);

 private:
  // Files with the same format, and the same columns of numbers and of text.
  struct Group {
    // Each file's examples, by path.
    std::map<std::string, uint64_t> files;
    uint64_t examples = 0;
    std::set<std::string> classes;
    // The rules of the file that was added last.
    Data last;
  };

  absl::Status Add(const ArrivedFile& file);
  const Group* BestGroup() const;
  std::optional<Data> FitGroup(const Group& group);
  std::string WhyItCannotStart() const;

  const FollowedSource& source_;
  Arrivals arrivals_;
  std::map<std::string, Group> groups_;
  // When a group first had enough classes.
  std::optional<Time> could_start_since_;
  absl::Status last_error_;
  bool has_explained_ = false;
};

}  // namespace kvtrain
