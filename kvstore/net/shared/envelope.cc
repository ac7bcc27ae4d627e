#include "kvstore/net/shared/envelope.h"

#include <algorithm>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

// An envelope starts with this, which a PartPlace follows for each part.
struct Flap {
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

std::optional<Loan> Loan::Of(const Message& message, Arena& arena) {
  const size_t header_bytes = message.header.ByteSizeLong();
  size_t used = sizeof(Flap) + (1 + message.frames.size()) * sizeof(PartPlace);
  size_t bytes = used + header_bytes;
  for (const Bytes& frame : message.frames) bytes += arena.Find(frame.data()) ? 0 : frame.size();

  Loan loan;
  loan.envelope_ = arena.Allocate(bytes);
  std::byte* const envelope = loan.envelope_.get();
  const std::optional<Arena::Place> place = arena.Find(envelope);
  if (!place) return std::nullopt;
  loan.place_ = *place;
  StoreAt(envelope, 0, Flap{.returned = 0, .parts = 1 + message.frames.size()});

  size_t parts = 0;
  const auto list = [&](Arena::Place where, size_t size) {
    StoreAt(envelope + sizeof(Flap), parts++, PartPlace{where, size});
    loan.segments_ = std::max<size_t>(loan.segments_, where.segment + 1);
  };
  const auto enclose = [&](size_t size) {
    list({place->segment, place->offset + used}, size);
    return envelope + std::exchange(used, used + size);
  };
  message.header.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(enclose(header_bytes)));
  for (const Bytes& frame : message.frames) {
    if (const std::optional<Arena::Place> found = arena.Find(frame.data())) {
      list(*found, frame.size());
      loan.frames_.push_back(frame);
    } else {
      std::copy_n(frame.data(), frame.size(), enclose(frame.size()));
    }
  }
  return loan;
}

bool Loan::IsReturned() const {
  return __atomic_load_n(&reinterpret_cast<Flap*>(envelope_.get())->returned, __ATOMIC_ACQUIRE) !=
         0;
}

std::vector<Bytes> BorrowParts(Arena::Place envelope,
                               std::span<const std::span<std::byte>> segments,
                               std::shared_ptr<void> owner) {
  std::byte* const start = Locate({envelope, sizeof(Flap)}, segments);
  if (start == nullptr || envelope.offset % alignof(Flap) != 0) return {};
  const uint64_t count = LoadAt<Flap>(start, 0).parts;
  if (count > kMostFrameBytes / sizeof(PartPlace) ||
      Locate({envelope, sizeof(Flap) + count * sizeof(PartPlace)}, segments) == nullptr) {
    return {};
  }
  const std::shared_ptr<Flap> borrowed(reinterpret_cast<Flap*>(start),
                                       [owner = std::move(owner)](Flap* flap) {
                                         __atomic_store_n(&flap->returned, 1, __ATOMIC_RELEASE);
                                       });
  std::vector<Bytes> parts;
  parts.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const auto part = LoadAt<PartPlace>(start + sizeof(Flap), i);
    const std::byte* data = Locate(part, segments);
    if (data == nullptr) return {};
    parts.emplace_back(borrowed, data, part.size);
  }
  return parts;
}

}  // namespace kvtrain
