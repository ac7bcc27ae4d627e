// How a message lies in ZeroMQ frames on the data channel: a Label, and then pieces. Together, the
// pieces hold the number of the message's parts, their sizes, and the parts, of which the header is
// the first. A part is never divided between pieces.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/wire/message.h"

namespace kvtrain {

struct Label {
  enum class Kind : uint16_t {
    // The pieces follow as they are.
    kClear,
    // One frame of TLS records follows: a dialer's first of a session, or any later ones.
    kHello,
    kRecords,
    // The listener has no such session.
    kReset,
  };

  // Returns nothing if the frame is no label.
  static std::optional<Label> Read(const Bytes& frame);

  // The server's queue that the connection belongs to.
  uint16_t queue = 0;
  Kind kind = Kind::kClear;
  // Counts a dialer's TLS sessions.
  uint32_t session = 0;
};

// Frames of up to `max_copied` bytes are copied, so that neighbours share a piece. A larger one is
// a piece by itself.
std::vector<Bytes> Pack(const Message& message, size_t max_copied);
// Returns the header and the frames, or nothing if the pieces are malformed.
std::vector<Bytes> Unpack(std::span<const Bytes> pieces);

}  // namespace kvtrain
