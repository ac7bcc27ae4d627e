#include "python/native/array.h"

#include <cstring>
#include <optional>
#include <utility>

#include "kernels/open/open_gpu.h"
#include "kvstore/client/tensor_access.h"

namespace kvtrain::python {
namespace {

// A capsule can be imported only once, so the stricter form is tried first.
nb::ndarray<nb::ro> Import(nb::handle value, bool writable) {
  if (nb::ndarray<> array; writable && nb::try_cast(value, array, /*convert=*/false)) {
    return nb::ndarray<nb::ro>(array);
  }
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(value, array, /*convert=*/false) || !array.is_valid()) {
    throw nb::type_error("is not an array with DLPack or the buffer protocol");
  }
  if (writable) throw nb::value_error("is read-only");
  return array;
}

// Null for the host.
Device* DeviceOf(const nb::ndarray<nb::ro>& array) {
  const int type = array.device_type();
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return nullptr;
  if (type != nb::device::cuda::value)
    throw nb::type_error("is on a device other than a CPU or a CUDA GPU");
  return CallForValue([ordinal = array.device_id()] { return OpenGpu(ordinal); });
}

DType TypeOf(nb::dlpack::dtype type, bool bfloat16_bits) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return type.code == static_cast<uint8_t>(code) && type.bits == bits && type.lanes == 1;
  };
  if (is(Code::Float, 32)) return DType::kFloat32;
  if (is(Code::Float, 64)) return DType::kFloat64;
  if (is(Code::Float, 16)) return DType::kFloat16;
  if (is(bfloat16_bits ? Code::UInt : Code::Bfloat, 16)) return DType::kBFloat16;
  throw nb::type_error("must hold float16, bfloat16, float32 or float64");
}

}  // namespace

Array::Array(nb::handle value, bool writable, bool bfloat16_bits, std::optional<intptr_t> stream)
    : array_(Import(value, writable)),
      dtype_(TypeOf(array_.dtype(), bfloat16_bits)),
      device_(DeviceOf(array_)),
      stream_(stream) {
  if (array_.size() == 0) return;
  if (array_.data() == nullptr) throw nb::type_error("has no memory");
  std::optional<ptrdiff_t> next_stride;
  for (size_t i = array_.ndim(); i-- > 0;) {
    if (array_.shape(i) == 1) continue;
    if (writable && array_.stride(i) == 0) throw nb::value_error("repeats its memory");
    if (!next_stride) stride_ = array_.stride(i);
    scattered_ |= array_.stride(i) != next_stride.value_or(stride_);
    next_stride = array_.stride(i) * static_cast<ptrdiff_t>(array_.shape(i));
  }
  if (device_ != nullptr && std::exchange(scattered_, false)) FindStrides();
}

// Neighbouring dimensions that one step leads through count as one.
void Array::FindStrides() {
  unsigned& count = strides_.dimensions;
  for (size_t i = 0; i < array_.ndim(); ++i) {
    const size_t size = array_.shape(i);
    if (size == 1) continue;
    if (count == 0 ||
        strides_.steps[count - 1] != array_.stride(i) * static_cast<ptrdiff_t>(size)) {
      if (count == Strides::kMaxDimensions) {
        throw nb::value_error("is on a GPU and has too many strides; make it contiguous");
      }
      strides_.sizes[count++] = 1;
    }
    strides_.sizes[count - 1] *= size;
    strides_.steps[count - 1] = array_.stride(i);
  }
}

intptr_t Array::StreamOfGpu(int ordinal) {
  return CallForValue([ordinal] { return OpenGpu(ordinal); })->StreamHandle();
}

template <typename Copy>
void Array::ForEachValue(size_t dimension, std::byte* first, Copy& copy) const {
  if (dimension == array_.ndim()) return copy(first);
  const ptrdiff_t step = array_.stride(dimension) * static_cast<ptrdiff_t>(array_.itemsize());
  for (size_t i = 0; i < array_.shape(dimension); ++i, first += step) {
    ForEachValue(dimension + 1, first, copy);
  }
}

ConstTensor Array::Input() {
  if (device_ != nullptr && stream_) device_->WaitFor(*stream_);
  return UnorderedInput();
}

ConstTensor Array::UnorderedInput() {
  const Tensor tensor = Output();
  auto gather = [next = packed_.data(), size = array_.itemsize()](const std::byte* value) mutable {
    std::memcpy(std::exchange(next, next + size), value, size);
  };
  if (scattered_) ForEachValue(0, data(), gather);
  return AsConst(tensor);
}

Tensor Array::Output() {
  if (scattered_) packed_.resize(array_.nbytes());
  Tensor tensor;
  tensor.data = scattered_ ? packed_.data() : data();
  tensor.dtype = dtype_;
  tensor.device = device_;
  if (strides_.dimensions > 0) tensor.strides = &strides_;
  return tensor.Strided(array_.size(), scattered_ ? 1 : stride_);
}

void Array::CompleteOutput() {
  auto scatter = [next = packed_.data(), size = array_.itemsize()](std::byte* value) mutable {
    std::memcpy(value, std::exchange(next, next + size), size);
  };
  if (scattered_) ForEachValue(0, data(), scatter);
}

}  // namespace kvtrain::python
