// A message in shared memory. Its envelope says where its parts lie, and holds the header and any
// frame that was not in the arena already. The reader marks the envelope when it is done with all.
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

// The writer's side. While it lives, none of the message's memory is used again.
class InFlightMessage {
 public:
  // Nothing if the arena is full.
  static std::optional<InFlightMessage> Of(const Message& message, Arena& arena);

  Arena::Place envelope() const { return place_; }
  // How many of the arena's segments the reader must have mapped.
  size_t segments() const { return segments_; }
  bool IsReturned() const;

 private:
  std::shared_ptr<std::byte[]> envelope_;
  std::vector<Bytes> frames_;
  Arena::Place place_{};
  size_t segments_ = 0;
};

// The reader's side: the header and then the frames, or nothing if the envelope is malformed. The
// parts keep `owner`, which keeps the segments mapped, and the last of them returns the in_flight.
std::vector<Bytes> BorrowParts(Arena::Place envelope,
                               std::span<const std::span<std::byte>> segments,
                               std::shared_ptr<void> owner);

}  // namespace kvtrain
