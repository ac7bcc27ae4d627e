// Views of a caller's values, whatever their type and wherever they live.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "kernels/half.h"

namespace kvtrain {

class Device;
struct Strides;

enum class DType : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16 };

constexpr DType DTypeOf(const float* /*values*/) { return DType::kFloat32; }
constexpr DType DTypeOf(const double* /*values*/) { return DType::kFloat64; }
constexpr DType DTypeOf(const Float16* /*values*/) { return DType::kFloat16; }
constexpr DType DTypeOf(const BFloat16* /*values*/) { return DType::kBFloat16; }

constexpr size_t SizeOf(DType dtype) {
  if (dtype == DType::kFloat64) return 8;
  return dtype == DType::kFloat32 ? 4 : 2;
}

// Owns nothing. Converts from any span, vector or array of float, double, Float16 or BFloat16.
template <typename Void>
struct BasicTensor {
  BasicTensor() = default;

  template <typename T>
  BasicTensor(T* values, size_t count, Device* memory = nullptr)
      : data(values), size(count), dtype(DTypeOf(values)), device(memory) {}

  template <typename Values, typename Span = decltype(std::span(std::declval<Values&>()))>
  BasicTensor(Values&& values)  // NOLINT(bugprone-forwarding-reference-overload): Span limits it.
      : BasicTensor(Span(values).data(), Span(values).size()) {}

  // A view of every `step`th value from `data` on, such as a column of a matrix.
  BasicTensor Strided(size_t count, ptrdiff_t step) const {
    BasicTensor view = *this;
    view.size = count;
    view.stride = step;
    return view;
  }

  Void* data = nullptr;
  size_t size = 0;
  ptrdiff_t stride = 1;
  DType dtype = DType::kFloat32;
  // Null for host memory.
  Device* device = nullptr;
  // If set, it replaces `stride`. Only for a device's memory, and only read during the call.
  const Strides* strides = nullptr;
};

using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

}  // namespace kvtrain
