#include "server/storage/bf16_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/cpu/rows.h"

namespace kvtrain {
namespace {

void NarrowAtRandom(const std::byte* floats, size_t count, uint64_t key, std::byte* values) {
  constexpr size_t kValuesPerDraw = 4;
  uint64_t noise = 0;
  for (size_t i = 0; i < count; ++i, noise >>= 16) {
    if (i % kValuesPerDraw == 0) noise = RandomBits(key, i / kValuesPerDraw);
    const auto value = LoadAt<float>(floats, i);
    const BFloat16 rounded{static_cast<uint16_t>((BitsOf(value) + (noise & 0xffff)) >> 16)};
    StoreAt(values, i, std::isnan(value) ? ToBFloat16(value) : rounded);
  }
}

}  // namespace

void UpdateBf16Rows(const optim::Optimizer& optimizer, uint64_t step, const cpu::RowFormat& format,
                    const Random& rounding, std::span<const uint64_t> ids, Scratch& scratch) {
  // Few enough that they are still in the cache when they are narrowed.
  constexpr size_t kMostRows = 64;
  constexpr size_t kMostFloats = 1 << 14;
  const size_t width = format.width;
  const size_t state = cpu::StateValues(optimizer, format);
  const size_t narrow_bytes = width * sizeof(BFloat16);
  const size_t wide_bytes = width * sizeof(float);
  const size_t at_once = std::clamp<size_t>(kMostFloats / (width + state), 1, kMostRows);
  scratch.wide.resize(at_once * (width + state));
  std::array<std::byte*, kMostRows> wide{};
  for (size_t i = 0; i < at_once; ++i) {
    wide[i] = reinterpret_cast<std::byte*>(&scratch.wide[i * (width + state)]);
  }

  for (size_t first = 0; first < ids.size(); first += at_once) {
    const size_t count = std::min(at_once, ids.size() - first);
    for (size_t i = 0; i < count; ++i) {
      if (const size_t next = first + i + cpu::kRowsAhead; next < ids.size()) {
        cpu::PrefetchRow(scratch.rows[next], narrow_bytes + state * sizeof(float));
      }
      const std::byte* const row = scratch.rows[first + i];
      Widen(row, width, wide[i]);
      std::memcpy(wide[i] + wide_bytes, row + narrow_bytes, state * sizeof(float));
    }
    cpu::Update(optimizer, step, format, &scratch.sum[first * wide_bytes], {wide.data(), count});
    for (size_t i = 0; i < count; ++i) {
      std::byte* const row = scratch.rows[first + i];
      NarrowAtRandom(wide[i], width, rounding.Fork(ids[first + i]).key(), row);
      std::memcpy(row + narrow_bytes, wide[i] + wide_bytes, state * sizeof(float));
    }
  }
}

}  // namespace kvtrain
