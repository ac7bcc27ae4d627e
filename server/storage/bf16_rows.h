// Rows whose values are stored as bf16, followed by their optimizer state as floats. Any of the
// memory here may have any alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/half.h"
#include "kernels/random.h"
#include "server/storage/store.h"

namespace kvtrain {

inline void Widen(const std::byte* values, size_t count, std::byte* floats) {
  for (size_t i = 0; i < count; ++i) StoreAt(floats, i, ToFloat(LoadAt<BFloat16>(values, i)));
}

inline void NarrowToNearest(const std::byte* floats, size_t count, std::byte* values) {
  for (size_t i = 0; i < count; ++i) StoreAt(values, i, ToBFloat16(LoadAt<float>(floats, i)));
}

// As cpu::Update, for scratch.rows and scratch.sum. Each value is then rounded up or down at
// random, so that it is right on average and small steps add up. The choice depends only on
// `rounding`, the row's id and the value's place in it.
void UpdateBf16Rows(const optim::Optimizer& optimizer, uint64_t step, const cpu::RowFormat& format,
                    const Random& rounding, std::span<const uint64_t> ids, Scratch& scratch);

}  // namespace kvtrain
