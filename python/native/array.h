#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/strided_values.h"
#include "kernels/tensor.h"
#include "python/native/interpreter.h"

namespace kvtrain::python {

// A caller's array of floats, which it keeps alive. The store uses the array's own memory, unless
// that is the host's and no one stride leads through its values in row-major order, as in a
// transposed matrix.
class Array {
 public:
  // Takes anything with DLPack or the buffer protocol. With `bfloat16_bits`, 16-bit integers stand
  // for the type that NumPy lacks. `stream` is the one on which the caller uses a GPU's array;
  // without it, the array must have been exported for StreamOfGpu.
  Array(nb::handle value, bool writable, bool bfloat16_bits,
        std::optional<intptr_t> stream = std::nullopt);

  // The stream for which a GPU's arrays must be exported. Raises if the GPU cannot be used.
  static intptr_t StreamOfGpu(int ordinal);

  DType dtype() const { return dtype_; }
  // Null for the host.
  Device* device() const { return device_; }
  std::optional<intptr_t> stream() const { return stream_; }
  std::vector<uint64_t> shape() const {
    return {array_.shape_ptr(), array_.shape_ptr() + array_.ndim()};
  }

  // These four need no GIL. Only the first makes the device wait for stream().
  ConstTensor Input();
  ConstTensor UnorderedInput();
  Tensor Output();
  // Call it once the store has written to Output().
  void CompleteOutput();

 private:
  void FindStrides();
  template <typename Copy>
  void ForEachValue(size_t dimension, std::byte* first, Copy& copy) const;
  std::byte* data() const { return static_cast<std::byte*>(const_cast<void*>(array_.data())); }

  nb::ndarray<nb::ro> array_;
  DType dtype_;
  Device* device_ = nullptr;
  std::optional<intptr_t> stream_;
  // Only for a device, which follows any strides itself.
  Strides strides_;
  bool scattered_ = false;
  ptrdiff_t stride_ = 1;
  std::vector<std::byte> packed_;
};

}  // namespace kvtrain::python
