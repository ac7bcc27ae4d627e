#include "kvstore/transport/shm/envelope.h"

#include <algorithm>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

// An envelope starts with this header, followed by a PartLocation for each part.
struct EnvelopeHeader {
  uint64_t released;
  uint64_t parts;
};

struct PartLocation {
  Arena::Location location;
  uint64_t size;
};

// Returns the part's address, or null unless the whole part is within its segment.
std::byte* Locate(const PartLocation& part, std::span<const std::span<std::byte>> segments) {
  if (part.location.segment >= segments.size()) return nullptr;
  const std::span<std::byte> memory = segments[part.location.segment];
  const bool fits = part.size <= memory.size() && part.location.offset <= memory.size() - part.size;
  return fits ? memory.data() + part.location.offset : nullptr;
}

}  // namespace

std::optional<InFlightMessage> InFlightMessage::Of(const Message& message, Arena& arena) {
  const size_t header_bytes = message.header.ByteSizeLong();
  size_t used = sizeof(EnvelopeHeader) + (1 + message.frames.size()) * sizeof(PartLocation);
  size_t bytes = used + header_bytes;
  for (const Bytes& frame : message.frames) bytes += arena.Find(frame.data()) ? 0 : frame.size();

  InFlightMessage in_flight;
  in_flight.envelope_ = arena.Allocate(bytes);
  std::byte* const envelope = in_flight.envelope_.get();
  const std::optional<Arena::Location> location = arena.Find(envelope);
  if (!location) return std::nullopt;
  in_flight.location_ = *location;
  StoreAt(envelope, 0, EnvelopeHeader{.released = 0, .parts = 1 + message.frames.size()});

  size_t parts = 0;
  const auto list = [&](Arena::Location where, size_t size) {
    StoreAt(envelope + sizeof(EnvelopeHeader), parts++, PartLocation{where, size});
    in_flight.segments_ = std::max<size_t>(in_flight.segments_, where.segment + 1);
  };
  const auto enclose = [&](size_t size) {
    list({location->segment, location->offset + used}, size);
    return envelope + std::exchange(used, used + size);
  };
  message.header.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(enclose(header_bytes)));
  for (const Bytes& frame : message.frames) {
    if (const std::optional<Arena::Location> found = arena.Find(frame.data())) {
      list(*found, frame.size());
      in_flight.frames_.push_back(frame);
    } else {
      std::copy_n(frame.data(), frame.size(), enclose(frame.size()));
    }
  }
  return in_flight;
}

bool InFlightMessage::IsReleased() const {
  return __atomic_load_n(&reinterpret_cast<EnvelopeHeader*>(envelope_.get())->released,
                         __ATOMIC_ACQUIRE) != 0;
}

std::vector<Bytes> BorrowParts(Arena::Location envelope,
                               std::span<const std::span<std::byte>> segments,
                               std::shared_ptr<void> owner) {
  std::byte* const start = Locate({envelope, sizeof(EnvelopeHeader)}, segments);
  if (start == nullptr || envelope.offset % alignof(EnvelopeHeader) != 0) return {};
  const uint64_t count = LoadAt<EnvelopeHeader>(start, 0).parts;
  if (count > kMaxFrameBytes / sizeof(PartLocation) ||
      Locate({envelope, sizeof(EnvelopeHeader) + count * sizeof(PartLocation)}, segments) ==
          nullptr) {
    return {};
  }
  const std::shared_ptr<EnvelopeHeader> borrowed(
      reinterpret_cast<EnvelopeHeader*>(start), [owner = std::move(owner)](EnvelopeHeader* header) {
        __atomic_store_n(&header->released, 1, __ATOMIC_RELEASE);
      });
  std::vector<Bytes> parts;
  parts.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const auto part = LoadAt<PartLocation>(start + sizeof(EnvelopeHeader), i);
    const std::byte* data = Locate(part, segments);
    if (data == nullptr) return {};
    parts.emplace_back(borrowed, data, part.size);
  }
  return parts;
}

}  // namespace kvtrain
