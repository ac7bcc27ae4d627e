#include "kernels/cpu/pooling.h"

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/rows.h"

namespace kvtrain::cpu {
namespace {

// Calls run(width), with a constant for the usual widths: a loop of unknown length takes longer to
// set up than a short row takes to add.
template <typename Run>
void WithWidth(size_t width, Run run) {
  if (width == 1) return run(std::integral_constant<size_t, 1>());
  if (width == 8) return run(std::integral_constant<size_t, 8>());
  if (width == 16) return run(std::integral_constant<size_t, 16>());
  run(width);
}

template <typename Width>
[[gnu::always_inline]] inline void AddScaled(const float* __restrict row, float scale, Width width,
                                             float* __restrict out) {
  for (size_t i = 0; i < width; ++i) out[i] += scale * row[i];
}

[[gnu::always_inline]] inline void PrefetchFloats(const float* row, size_t width) {
  PrefetchRow(reinterpret_cast<const std::byte*>(row), width * sizeof(float));
}

[[gnu::always_inline]] inline void PrefetchLaterRow(const Bags& bags, size_t id, const float* rows,
                                                    size_t width) {
  if (id + kRowsAhead >= bags.places.size()) return;
  PrefetchFloats(rows + std::max(bags.places[id + kRowsAhead], 0) * width, width);
}

// Calls visit(bag, first, end, divisor) with the range of each bag's ids.
template <typename Visit>
void ForEachBag(const Bags& bags, Visit visit) {
  const size_t length = bags.count == 0 ? 0 : bags.places.size() / bags.count;
  for (size_t bag = 0; bag < bags.count; ++bag) {
    const size_t first = bags.offsets.empty() ? bag * length : bags.offsets[bag];
    const size_t end = bags.offsets.empty() ? first + length : bags.offsets[bag + 1];
    const auto has_row = [](int32_t place) { return place >= 0; };
    const ptrdiff_t rows =
        bags.mean ? std::ranges::count_if(bags.places.subspan(first, end - first), has_row) : 1;
    visit(bag, first, end, static_cast<float>(std::max<ptrdiff_t>(rows, 1)));
  }
}

float WeightOf(const Bags& bags, size_t id) { return bags.weights.empty() ? 1 : bags.weights[id]; }

}  // namespace

void Pool(const Bags& bags, const float* rows, size_t width, float* out) {
  std::fill_n(out, bags.count * width, 0.0F);
  WithWidth(width, [&](auto values) {
    ForEachBag(bags, [&](size_t bag, size_t first, size_t end, float divisor) {
      float* const sum = out + bag * values;
      for (size_t id = first; id < end; ++id) {
        PrefetchLaterRow(bags, id, rows, values);
        const int32_t place = bags.places[id];
        if (place >= 0) AddScaled(rows + place * values, WeightOf(bags, id), values, sum);
      }
      if (divisor == 1) return;
      for (size_t i = 0; i < values; ++i) sum[i] /= divisor;
    });
  });
}

void AddPoolGradient(const Bags& bags, const float* gradient, ptrdiff_t stride, size_t width,
                     float* out) {
  WithWidth(width, [&](auto values) {
    ForEachBag(bags, [&](size_t bag, size_t first, size_t end, float divisor) {
      const float* const of_bag = gradient + static_cast<ptrdiff_t>(bag) * stride;
      // The processor does not follow a long stride, as that of a part of a concatenation is.
      if (bag + kRowsAhead < bags.count) {
        PrefetchFloats(of_bag + static_cast<ptrdiff_t>(kRowsAhead) * stride, values);
      }
      for (size_t id = first; id < end; ++id) {
        PrefetchLaterRow(bags, id, out, values);
        const int32_t place = bags.places[id];
        if (place >= 0)
          AddScaled(of_bag, WeightOf(bags, id) / divisor, values, out + place * values);
      }
    });
  });
}

}  // namespace kvtrain::cpu
