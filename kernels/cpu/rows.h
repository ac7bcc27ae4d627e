// Helpers for loops over short rows that lie scattered in memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace kvtrain::cpu {

// How many rows ahead such a loop prefetches.
constexpr size_t kRowsAhead = 16;
constexpr size_t kCacheLineBytes = 64;

// The processor fetches the rest of a long row by itself. GCC drops a call whose only effect is to
// prefetch, unless it is inlined first.
[[gnu::always_inline]] inline void PrefetchRow(const std::byte* row, size_t bytes) {
  const size_t start = std::min(bytes, 4 * kCacheLineBytes);
  for (size_t i = 0; i < start; i += kCacheLineBytes) __builtin_prefetch(row + i);
  if (start > 0) __builtin_prefetch(row + start - 1);
}

// A call to memcpy takes longer than a short row does, so the usual short sizes are inlined.
inline void CopyRow(const std::byte* row, size_t bytes, std::byte* out) {
  if (bytes == 64) {
    std::memcpy(out, row, 64);
  } else if (bytes == 4) {
    std::memcpy(out, row, 4);
  } else {
    std::memcpy(out, row, bytes);
  }
}

}  // namespace kvtrain::cpu
