// Products of a matrix in compressed sparse row form with a dense one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace kvtrain::cpu {

// Row r has the entries from offsets[r] up to offsets[r + 1].
struct Csr {
  size_t rows = 0;
  size_t columns = 0;
  std::span<const size_t> offsets;
  std::span<const uint32_t> indices;
  std::span<const float> values;
};

// Checks lengths, then offsets, then columns, so that each check may rely on those before it.
absl::Status CheckCsr(const Csr& matrix);

// out = sparse dense, where `dense` and `out` have rows of `width` values.
void SparseMultiply(const Csr& sparse, const float* dense, size_t width, float* out);

// out = transpose(sparse) dense
void SparseTransposeMultiply(const Csr& sparse, const float* dense, size_t width, float* out);

}  // namespace kvtrain::cpu
