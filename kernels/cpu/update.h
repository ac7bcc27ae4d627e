// Optimizer steps on the CPU. Every instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/optimizer.h"

namespace kvtrain::cpu {

// A row is `width` values followed by the optimizer's state for them, which starts as zeros.
// A chunk of a dense key is updated as one long row.
struct RowFormat {
  size_t width = 0;
  bool doubles = false;
  // A row of a table or of a row-sparse key.
  bool sparse = false;
};

// How many values of state follow a row.
size_t StateValues(const optim::Optimizer& optimizer, const RowFormat& format);

// Takes step number `step`, counted from 1. `gradients` has `width` values for each row.
void Update(const optim::Optimizer& optimizer, uint64_t step, const RowFormat& format,
            const void* gradients, std::span<std::byte* const> rows);

}  // namespace kvtrain::cpu
