#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/bytes.h"
#include "kvstore/base/status.h"

namespace kvtrain {

// A partition's snapshot apart from its rows: its PartitionState, and the frames to which that
// refers by section number.
using Sections = std::vector<Bytes>;

inline uint64_t AddSection(const Bytes& frame, Sections& sections) {
  sections.push_back(frame);
  return sections.size() - 1;
}

// Returns a copy, so that a small frame does not keep a whole snapshot in memory.
inline absl::StatusOr<Bytes> SectionAt(const Sections& sections, uint64_t number) {
  if (number >= sections.size()) return Invalid("it has no section ", number);
  return CopyOf(sections[number].data(), sections[number].size());
}

}  // namespace kvtrain
