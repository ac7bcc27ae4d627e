#include "kvstore/client/tensor_access.h"

#include <cstring>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// Strides are in values.
void CopyStrided(const void* from, ptrdiff_t from_stride, size_t count, DType dtype, void* to,
                 ptrdiff_t to_stride) {
  const auto size = static_cast<ptrdiff_t>(SizeOf(dtype));
  if (from_stride == 1 && to_stride == 1) return HostDevice().Copy(from, count * size, to);
  for (ptrdiff_t i = 0; i < static_cast<ptrdiff_t>(count); ++i) {
    std::memcpy(static_cast<std::byte*>(to) + i * to_stride * size,
                static_cast<const std::byte*>(from) + i * from_stride * size, size);
  }
}

}  // namespace

absl::Status CheckTensor(const KeyLayout& layout, const char* what, ConstTensor tensor,
                         size_t count) {
  if (tensor.dtype != layout.dtype()) {
    return Invalid(layout.Label(), " holds ", NameOf(layout.dtype()), ", but ", what, " is ",
                   NameOf(tensor.dtype));
  }
  if (tensor.size != count) {
    return Invalid(layout.Label(), ": ", what, " has ", tensor.size, " values, not ", count);
  }
  if (IsOnDevice(tensor) && !layout.is_dense()) {
    return Invalid(layout.Label(), ": ", what,
                   " is on a device, which takes only the values of a dense key");
  }
  return absl::OkStatus();
}

ConstTensor AsConst(Tensor tensor) {
  ConstTensor view;
  view.data = tensor.data;
  view.dtype = tensor.dtype;
  view.device = tensor.device;
  view.strides = tensor.strides;
  return view.Strided(tensor.size, tensor.stride);
}

absl::Status CheckDevice(Device* device) {
  const std::string error = DeviceOrHost(device).Error();
  return error.empty() ? absl::OkStatus() : absl::InternalError("the device failed: " + error);
}

StridedValues ValuesOf(ConstTensor tensor) {
  StridedValues values{const_cast<void*>(tensor.data), tensor.size, WholeEncoding(tensor.dtype)};
  if (tensor.strides != nullptr) {
    values.strides = *tensor.strides;
  } else if (tensor.stride != 1 && tensor.size > 1) {
    values.strides = {1, {tensor.size}, {tensor.stride}};
  }
  return values;
}

void ReadFromDevice(ConstTensor tensor, Encoding encoding, std::byte* out) {
  const StridedValues values = ValuesOf(tensor);
  // A download needs none of the device's memory.
  if (values.IsContiguous() && values.type == encoding) {
    return tensor.device->Download(values.data, EncodedBytes(encoding, values.count), out);
  }
  tensor.device->Encode({encoding}, values, nullptr)->Finish(out);
}

bool OutgrowsCache(ConstTensor tensor, Encoding encoding, size_t count) {
  constexpr size_t kCacheBytes = 2 << 20;
  constexpr size_t kMinRunBytes = 4 << 10;
  return encoding == WholeEncoding(tensor.dtype) && tensor.stride == 1 &&
         EncodedBytes(encoding, count) >= kMinRunBytes &&
         EncodedBytes(encoding, tensor.size) >= kCacheBytes && !IsOnDevice(tensor);
}

const void* TensorAccess::Read(ConstTensor tensor) {
  const void* values = tensor.data;
  if (tensor.stride != 1) {
    packed_.resize(tensor.size * SizeOf(tensor.dtype));
    CopyStrided(tensor.data, tensor.stride, tensor.size, tensor.dtype, packed_.data(), 1);
    values = packed_.data();
  }
  if (SizeOf(tensor.dtype) >= sizeof(float)) return values;
  floats_.resize(tensor.size);
  cpu::Decode({WholeEncoding(tensor.dtype)}, values, tensor.size, {}, floats_.data());
  return floats_.data();
}

const std::byte* TensorAccess::ReadToHost(ConstTensor tensor) {
  if (!IsOnDevice(tensor)) return static_cast<const std::byte*>(Read(tensor));
  const Encoding working =
      tensor.dtype == DType::kFloat64 ? Encoding::kFloat64 : Encoding::kFloat32;
  packed_.resize(EncodedBytes(working, tensor.size));
  ReadFromDevice(tensor, working, packed_.data());
  return packed_.data();
}

void TensorAccess::Write(Encoding encoding, const std::byte* encoded, size_t count, Tensor out,
                         size_t first) {
  void* start = static_cast<std::byte*>(out.data) +
                static_cast<ptrdiff_t>(first * SizeOf(out.dtype)) * out.stride;
  if (OutgrowsCache(AsConst(out), encoding, count)) {
    return cpu::CopyPastCache(encoded, EncodedBytes(encoding, count), start);
  }
  if (out.dtype == DType::kFloat32 && out.stride == 1) {
    return cpu::Decode({encoding}, encoded, count, {}, start);
  }
  if (encoding != WholeEncoding(out.dtype)) {
    floats_.resize(count);
    packed_.resize(count * SizeOf(out.dtype));
    cpu::Decode({encoding}, encoded, count, {}, floats_.data());
    cpu::Encode({WholeEncoding(out.dtype)}, floats_.data(), count, nullptr, packed_.data());
    encoded = packed_.data();
  }
  CopyStrided(encoded, 1, count, out.dtype, start, out.stride);
}

}  // namespace kvtrain
