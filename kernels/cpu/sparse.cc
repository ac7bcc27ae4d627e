#include "kernels/cpu/sparse.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/codecs.h"

namespace kvtrain::cpu {
namespace {

template <typename... Pieces>
absl::Status BadCsr(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat("bad CSR matrix: ", pieces...));
}

void AddScaledRow(float scale, const float* row, size_t width, float* out) {
  if (width == 1) {
    *out += *row * scale;
  } else {
    Decode({Encoding::kFloat32}, row, width, {.add = true, .scale = scale}, out);
  }
}

}  // namespace

absl::Status CheckCsr(const Csr& matrix) {
  const auto& [rows, columns, offsets, indices, values] = matrix;
  if (offsets.size() != rows + 1) return BadCsr(offsets.size(), " offsets for ", rows, " rows");
  if (indices.size() != values.size()) {
    return BadCsr(indices.size(), " indices for ", values.size(), " values");
  }
  if (offsets.front() != 0) return BadCsr("offsets start at ", offsets.front(), ", not 0");
  for (size_t row = 0; row < rows; ++row) {
    if (offsets[row + 1] < offsets[row]) return BadCsr("offsets fall in row ", row);
  }
  if (offsets.back() != values.size()) {
    return BadCsr("offsets end at ", offsets.back(), ", not ", values.size());
  }
  for (size_t row = 0; row < rows; ++row) {
    for (size_t i = offsets[row]; i < offsets[row + 1]; ++i) {
      if (indices[i] >= columns) {
        return BadCsr("column ", indices[i], " in row ", row, " is not below ", columns);
      }
      if (i > offsets[row] && indices[i] <= indices[i - 1]) {
        return BadCsr("columns do not rise in row ", row);
      }
    }
  }
  return absl::OkStatus();
}

void SparseMultiply(const Csr& sparse, const float* dense, size_t width, float* out) {
  std::fill_n(out, sparse.rows * width, 0.0F);
  for (size_t row = 0; row < sparse.rows; ++row) {
    for (size_t i = sparse.offsets[row]; i < sparse.offsets[row + 1]; ++i) {
      AddScaledRow(sparse.values[i], dense + sparse.indices[i] * width, width, out + row * width);
    }
  }
}

void SparseTransposeMultiply(const Csr& sparse, const float* dense, size_t width, float* out) {
  std::fill_n(out, sparse.columns * width, 0.0F);
  for (size_t row = 0; row < sparse.rows; ++row) {
    for (size_t i = sparse.offsets[row]; i < sparse.offsets[row + 1]; ++i) {
      AddScaledRow(sparse.values[i], dense + row * width, width, out + sparse.indices[i] * width);
    }
  }
}

}  // namespace kvtrain::cpu
