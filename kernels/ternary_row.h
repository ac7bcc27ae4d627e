// Ternary compression of a table's row. A row has no residual, so it is rounded at random and
// without bias: each value becomes 0, or plus or minus the row's largest magnitude.
// docs/compression.md gives the layout.
#pragma once

#include <cstddef>

#include "kernels/codec.h"
#include "kernels/random.h"

namespace kvtrain {

// Returns false if the row holds a NaN or an infinity, and is therefore marked.
bool EncodeTernaryRow(const float* row, size_t width, Random random, void* out);

// `out` may have any alignment.
void DecodeTernaryRow(const void* in, size_t width, const DecodeOptions& options, void* out);

}  // namespace kvtrain
