#include "kernels/cpu/onednn/moments.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/onednn/moments.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {

void SumMoments(const float* values, size_t rows, size_t columns, double* sums, double* squares) {
  // So few that they are still in the cache for the next vector of columns.
  constexpr size_t kRowsAtOnce = 32;
  std::fill_n(sums, columns, 0.0);
  std::fill_n(squares, columns, 0.0);
  for (size_t first = 0; first < rows; first += kRowsAtOnce) {
    const size_t end = std::min(rows, first + kRowsAtOnce);
    ForEachVector<double>(columns, [=](auto d, size_t column) HWY_ATTR {
      const hn::Rebind<float, decltype(d)> narrow;
      auto sum = hn::Zero(d);
      auto square = hn::Zero(d);
      for (size_t row = first; row < end; ++row) {
        const auto value = hn::PromoteTo(d, hn::LoadU(narrow, values + row * columns + column));
        sum = hn::Add(sum, value);
        square = hn::Add(square, hn::Mul(value, value));
      }
      hn::StoreU(hn::Add(hn::LoadU(d, sums + column), sum), d, sums + column);
      hn::StoreU(hn::Add(hn::LoadU(d, squares + column), square), d, squares + column);
    });
  }
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(SumMoments);

void SumColumnMoments(const float* values, size_t rows, size_t columns, double* sums,
                      double* squares) {
  HWY_DYNAMIC_DISPATCH(SumMoments)(values, rows, columns, sums, squares);
}

}  // namespace kvtrain::cpu
#endif
