#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/tensor.h"
#include "python/native/interpreter.h"

namespace kvtrain::python {

// A caller's array of floats, which it keeps alive. The store uses the array's own memory, unless
// no one stride leads through its values in row-major order, as in a transposed matrix.
class Array {
 public:
  // Takes anything with DLPack or the buffer protocol. With `bfloat16_bits`, 16-bit integers stand
  // for the type that NumPy lacks.
  Array(nb::handle value, bool writable, bool bfloat16_bits);

  // The stream for which a GPU's arrays must be exported. Raises if the GPU cannot be used.
  static intptr_t StreamOfGpu(int ordinal);

  DType dtype() const { return dtype_; }
  std::vector<uint64_t> shape() const {
    return {array_.shape_ptr(), array_.shape_ptr() + array_.ndim()};
  }

  // These three need no GIL.
  ConstTensor Input();
  Tensor Output();
  // Call it once the store has written to Output().
  void CompleteOutput();

 private:
  template <typename Copy>
  void ForEachValue(size_t dimension, std::byte* first, Copy& copy) const;
  std::byte* data() const { return static_cast<std::byte*>(const_cast<void*>(array_.data())); }

  nb::ndarray<nb::ro> array_;
  DType dtype_;
  Device* device_ = nullptr;
  bool scattered_ = false;
  ptrdiff_t stride_ = 1;
  std::vector<std::byte> packed_;
};

}  // namespace kvtrain::python
