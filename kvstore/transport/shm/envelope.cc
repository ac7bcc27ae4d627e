#include "kvstore/transport/shm/envelope.h"

#include <algorithm>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

// An envelope starts with this, which a PartPlace follows for each part.
struct EnvelopeHeader {
  uint64_t returned;
  uint64_t parts;
};

struct PartPlace {
  Arena::Place place;
  uint64_t size;
};

// Null unless all of it is within the segment.
std::byte* Locate(const PartPlace& part, std::span<const std::span<std::byte>> segments) {
  if (part.place.segment >= segments.size()) return nullptr;
  const std::span<std::byte> memory = segments[part.place.segment];
  const bool fits = part.size <= memory.size() && part.place.offset <= memory.size() - part.size;
  return fits ? memory.data() + part.place.offset : nullptr;
}

}  // namespace

std::optional<InFlightMessage> InFlightMessage::Of(const Message& message, Arena& arena) {
  const size_t header_bytes = message.header.ByteSizeLong();
  size_t used = sizeof(EnvelopeHeader) + (1 + message.frames.size()) * sizeof(PartPlace);
  size_t bytes = used + header_bytes;
  for (const Bytes& frame : message.frames) bytes += arena.Find(frame.data()) ? 0 : frame.size();

  InFlightMessage in_flight;
  in_flight.envelope_ = arena.Allocate(bytes);
  std::byte* const envelope = in_flight.envelope_.get();
  const std::optional<Arena::Place> place = arena.Find(envelope);
  if (!place) return std::nullopt;
  in_flight.place_ = *place;
  StoreAt(envelope, 0, EnvelopeHeader{.returned = 0, .parts = 1 + message.frames.size()});

  size_t parts = 0;
  const auto list = [&](Arena::Place where, size_t size) {
    StoreAt(envelope + sizeof(EnvelopeHeader), parts++, PartPlace{where, size});
    in_flight.segments_ = std::max<size_t>(in_flight.segments_, where.segment + 1);
  };
  const auto enclose = [&](size_t size) {
    list({place->segment, place->offset + used}, size);
    return envelope + std::exchange(used, used + size);
  };
  message.header.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(enclose(header_bytes)));
  for (const Bytes& frame : message.frames) {
    if (const std::optional<Arena::Place> found = arena.Find(frame.data())) {
      list(*found, frame.size());
      in_flight.frames_.push_back(frame);
    } else {
      std::copy_n(frame.data(), frame.size(), enclose(frame.size()));
    }
  }
  return in_flight;
}

bool InFlightMessage::IsReturned() const {
  return __atomic_load_n(&reinterpret_cast<EnvelopeHeader*>(envelope_.get())->returned,
                         __ATOMIC_ACQUIRE) != 0;
}

std::vector<Bytes> BorrowParts(Arena::Place envelope,
                               std::span<const std::span<std::byte>> segments,
                               std::shared_ptr<void> owner) {
  std::byte* const start = Locate({envelope, sizeof(EnvelopeHeader)}, segments);
  if (start == nullptr || envelope.offset % alignof(EnvelopeHeader) != 0) return {};
  const uint64_t count = LoadAt<EnvelopeHeader>(start, 0).parts;
  if (count > kMaxFrameBytes / sizeof(PartPlace) ||
      Locate({envelope, sizeof(EnvelopeHeader) + count * sizeof(PartPlace)}, segments) == nullptr) {
    return {};
  }
  const std::shared_ptr<EnvelopeHeader> borrowed(
      reinterpret_cast<EnvelopeHeader*>(start), [owner = std::move(owner)](EnvelopeHeader* flap) {
        __atomic_store_n(&flap->returned, 1, __ATOMIC_RELEASE);
      });
  std::vector<Bytes> parts;
  parts.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const auto part = LoadAt<PartPlace>(start + sizeof(EnvelopeHeader), i);
    const std::byte* data = Locate(part, segments);
    if (data == nullptr) return {};
    parts.emplace_back(borrowed, data, part.size);
  }
  return parts;
}

}  // namespace kvtrain
