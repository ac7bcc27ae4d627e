#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace kvtrain {

// Allocates shared memory that the host's other processes can map. It grows in segments, each an
// anonymous file. Thread-safe.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  struct Location {
    uint64_t segment;
    uint64_t offset;
  };

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Null if the system refuses. A block keeps the arena, which a shared_ptr must own, alive.
  std::shared_ptr<std::byte[]> Allocate(size_t size);

  std::optional<Location> Find(const std::byte* data) const;
  int FileOf(size_t segment) const;

 private:
  struct Segment {
    int file;
    std::span<std::byte> memory;
  };

  // The free blocks of one size. The latest to be freed is reused first, as it is likely to be in
  // the cache.
  struct FreeList {
    std::vector<std::byte*> warm;
    // Free blocks whose pages have gone back to the system.
    std::vector<std::byte*> cold;
  };

  std::byte* Take(int size_class);
  bool AddSegment(size_t min_bytes);
  void Trim();

  mutable std::mutex mutex_;
  std::vector<Segment> segments_;
  // The bytes handed out from the last segment.
  size_t used_ = 0;
  // A block of class n has 2^n bytes. Pages that it never touches cost nothing.
  std::array<FreeList, 64> free_lists_;
  size_t warm_bytes_ = 0;
};

}  // namespace kvtrain
