#pragma once

#include <cstddef>

namespace kvtrain::cpu {

// The sum of each column of a row-major matrix, and the sum of its squares.
void SumColumnMoments(const float* values, size_t rows, size_t columns, double* sums,
                      double* squares);

}  // namespace kvtrain::cpu
