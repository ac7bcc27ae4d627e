// The frames of all_gather. Each worker's bytes travel in pieces, one in each synchronous round of
// the tag's key, and the server answers a round with all of its pieces.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace kvtrain {

// Starts the frame that a worker pushes. The piece's bytes follow it.
struct GatherPieceHeader {
  // The size of all of the worker's bytes.
  uint64_t total;
  // The number of earlier rounds in this all_gather.
  uint64_t round;
};

// A reply has one of these for each pushed frame, in rank order, each followed by that frame.
struct GatherEntryHeader {
  uint32_t rank;
  uint32_t frame_bytes;
};

// Pieces shrink in a large job, so that a reply stays well within the largest frame.
constexpr size_t MaxGatherPieceBytes(size_t workers) {
  return std::min(size_t{4} << 20, (size_t{128} << 20) / workers);
}

}  // namespace kvtrain
