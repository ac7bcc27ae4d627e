// The kernels that layers call. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/device.h"

namespace kvtrain {

// A row-major matrix, as it is stored, and whether to use its transpose.
struct Matrix {
  Matrix Transposed() const { return {values, rows, columns, !transposed}; }
  size_t UsedRows() const { return transposed ? columns : rows; }
  size_t UsedColumns() const { return transposed ? rows : columns; }

  const float* values = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  bool transposed = false;
};

enum class Activation : uint8_t { kNone, kRelu };

// All pointers are to device()'s memory, and failures show in device().Error().
class Compute {
 public:
  virtual ~Compute() = default;

  virtual Device& device() = 0;

  // out = a b
  virtual void Multiply(const Matrix& a, const Matrix& b, float* out) = 0;

  // values = activation(values + bias), in each row.
  virtual void BiasForward(Activation activation, const float* bias, size_t rows, size_t columns,
                           float* values) = 0;

  // Takes `gradient` back through the activation that gave `outputs`, and sums its columns.
  virtual void BiasBackward(Activation activation, const Matrix& outputs, float* gradient,
                            float* bias_gradient) = 0;

  // Gives each row's loss, and the gradient of their mean. One column means two classes.
  virtual void CrossEntropy(const Matrix& logits, const int32_t* labels, float* losses,
                            float* gradient) = 0;
};

// The one symbol of the GPU library. Returns null and sets `error` if the GPU cannot be used.
extern "C" Compute* KvtrainOpenCuda(int ordinal, std::string* error);

}  // namespace kvtrain
