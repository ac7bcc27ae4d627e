#include "kvstore/base/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "kvstore/base/bytes.h"

namespace kvtrain {
namespace {

constexpr size_t kMinBlockBytes = 256;
constexpr size_t kFirstSegmentBytes = 32 << 20;
constexpr size_t kMaxWarmBytes = 256 << 20;
// The largest page size. A block of at least this size shares no page with another, so its pages
// can be given back.
constexpr size_t kMinTrimmedBytes = 64 << 10;

}  // namespace

std::shared_ptr<std::byte[]> AllocateFrame(size_t size, Arena* arena) {
  std::shared_ptr<std::byte[]> block = arena == nullptr ? nullptr : arena->Allocate(size);
  return block ? block : std::shared_ptr<std::byte[]>(new std::byte[size]);
}

Arena::~Arena() {
  for (const auto& [file, memory] : segments_) {
    munmap(memory.data(), memory.size());
    close(file);
  }
}

std::shared_ptr<std::byte[]> Arena::Allocate(size_t size) {
  const int size_class = std::countr_zero(std::bit_ceil(std::max(size, kMinBlockBytes)));
  std::byte* const block = Take(size_class);
  if (block == nullptr) return nullptr;
  return {block, [arena = shared_from_this(), size_class](std::byte* freed) {
            const std::lock_guard lock(arena->mutex_);
            arena->free_lists_[size_class].warm.push_back(freed);
            if (const size_t bytes = size_t{1} << size_class; bytes >= kMinTrimmedBytes) {
              arena->warm_bytes_ += bytes;
            }
          }};
}

std::byte* Arena::Take(int size_class) {
  const std::lock_guard lock(mutex_);
  const size_t bytes = size_t{1} << size_class;
  auto& [warm, cold] = free_lists_[size_class];
  if (!warm.empty() && bytes >= kMinTrimmedBytes) warm_bytes_ -= bytes;
  std::byte* block = nullptr;
  if (std::vector<std::byte*>& free = warm.empty() ? cold : warm; !free.empty()) {
    block = free.back();
    free.pop_back();
  }
  Trim();
  if (block != nullptr) return block;

  const size_t alignment = std::min(bytes, kMinTrimmedBytes);
  size_t offset = (used_ + alignment - 1) / alignment * alignment;
  if (segments_.empty() || offset + bytes > segments_.back().memory.size()) {
    if (!AddSegment(bytes)) return nullptr;
    offset = 0;
  }
  used_ = offset + bytes;
  return &segments_.back().memory[offset];
}

// Pages are given back here and not when a block is freed, since another process may still read the
// blocks of one that is exiting.
void Arena::Trim() {
  for (size_t size_class = free_lists_.size() - 1; warm_bytes_ > kMaxWarmBytes; --size_class) {
    auto& [warm, cold] = free_lists_[size_class];
    for (; !warm.empty() && warm_bytes_ > kMaxWarmBytes; warm.pop_back()) {
      madvise(cold.emplace_back(warm.back()), size_t{1} << size_class, MADV_REMOVE);
      warm_bytes_ -= size_t{1} << size_class;
    }
  }
}

bool Arena::AddSegment(size_t min_bytes) {
  const size_t bytes = std::max(min_bytes, kFirstSegmentBytes << (segments_.size() / 2));
  // Exceeding the limit on file sizes would not return an error, but end the process with a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes > limit.rlim_cur) return false;
  const int file = memfd_create("kvtrain", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file < 0) return false;
  void* memory = MAP_FAILED;
  if (ftruncate(file, static_cast<off_t>(bytes)) == 0 &&
      fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  if (memory == MAP_FAILED) {
    close(file);
    return false;
  }
  segments_.push_back({file, {static_cast<std::byte*>(memory), bytes}});
  return true;
}

std::optional<Arena::Location> Arena::Find(const std::byte* data) const {
  const std::lock_guard lock(mutex_);
  for (size_t segment = 0; segment < segments_.size(); ++segment) {
    const std::span<std::byte> memory = segments_[segment].memory;
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(memory.data());
    if (offset < memory.size()) return Location{segment, offset};
  }
  return std::nullopt;
}

int Arena::FileOf(size_t segment) const {
  const std::lock_guard lock(mutex_);
  return segments_[segment].file;
}

}  // namespace kvtrain
