// A message in shared memory. Its envelope lists where its parts are, and holds the header and any
// frame that was not in the arena already. The reader marks the envelope when it has released all
// the parts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/base/arena.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

// A message that was sent. While this object lives, none of the message's memory is reused.
class InFlightMessage {
 public:
  // Returns nothing if the arena is full.
  static std::optional<InFlightMessage> Of(const Message& message, Arena& arena);

  Arena::Location envelope() const { return location_; }
  // How many of the arena's segments the reader must have mapped.
  size_t segments() const { return segments_; }
  bool IsReleased() const;

 private:
  std::shared_ptr<std::byte[]> envelope_;
  std::vector<Bytes> frames_;
  Arena::Location location_{};
  size_t segments_ = 0;
};

// Returns a received message's header and frames, or nothing if the envelope is malformed. The
// parts keep `owner` alive, which keeps the segments mapped. Destroying the last releases the
// message.
std::vector<Bytes> BorrowParts(Arena::Location envelope,
                               std::span<const std::span<std::byte>> segments,
                               std::shared_ptr<void> owner);

}  // namespace kvtrain
