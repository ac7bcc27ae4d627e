// NumPy vectors, to and from the standard library's.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "python/native/interpreter.h"

namespace kvtrain::python {

template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Ids = Vector<uint64_t>;

template <typename T>
std::span<const T> SpanOf(const Vector<T>& values) {
  return {values.data(), values.size()};
}

template <typename T>
std::vector<T> CopyToVector(const Vector<T>& values) {
  return {values.data(), values.data() + values.size()};
}

template <typename T>
nb::ndarray<nb::numpy, T> ToNumpy(std::vector<T> values) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(
      owned, [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  return {owned->data(), {owned->size()}, owner};
}

}  // namespace kvtrain::python
