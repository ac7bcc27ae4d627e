// A caller's values as kernels read and write them. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/codec.h"
#include "kernels/half.h"

namespace kvtrain {

// How an array lies in memory, outermost dimension first. With no dimensions it is contiguous.
struct Strides {
  static constexpr unsigned kMaxDimensions = 5;

  unsigned dimensions = 0;
  size_t sizes[kMaxDimensions] = {};
  // In values.
  ptrdiff_t steps[kMaxDimensions] = {};
};

// `count` values of an array in row-major order, from its value `first` on.
struct StridedValues {
  static StridedValues OfFloats(const float* values, size_t count) {
    return {const_cast<float*>(values), count, Encoding::kFloat32, {}, 0};
  }

  StridedValues Slice(size_t from, size_t size) const {
    return {data, size, type, strides, first + from};
  }

  KVTRAIN_PORTABLE bool IsContiguous() const { return strides.dimensions == 0; }
  KVTRAIN_PORTABLE bool IsContiguousFloats() const {
    return IsContiguous() && type == Encoding::kFloat32;
  }

  KVTRAIN_PORTABLE void* At(size_t i) const {
    size_t rest = first + i;
    ptrdiff_t offset = IsContiguous() ? static_cast<ptrdiff_t>(rest) : 0;
    for (unsigned d = strides.dimensions; d-- > 0; rest /= strides.sizes[d]) {
      offset += static_cast<ptrdiff_t>(rest % strides.sizes[d]) * strides.steps[d];
    }
    return static_cast<char*>(data) + offset * static_cast<ptrdiff_t>(EncodedBytes(type, 1));
  }

  // These two are not for doubles.
  KVTRAIN_PORTABLE float Get(size_t i) const {
    const void* place = At(i);
    if (type == Encoding::kFloat32) return LoadAt<float>(place);
    return type == Encoding::kFloat16 ? ToFloat(LoadAt<Float16>(place))
                                      : ToFloat(LoadAt<BFloat16>(place));
  }
  KVTRAIN_PORTABLE void Set(size_t i, float value) const {
    void* place = At(i);
    if (type == Encoding::kFloat32) return StoreAt(place, 0, value);
    StoreAt(place, 0, type == Encoding::kFloat16 ? ToFloat16(value).bits : ToBFloat16(value).bits);
  }

  void* data = nullptr;
  size_t count = 0;
  // One of the four uncompressed encodings.
  Encoding type = Encoding::kFloat32;
  Strides strides;
  size_t first = 0;
};

}  // namespace kvtrain
