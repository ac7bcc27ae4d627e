// topk on one block. Vectors find the values to send, and the few that they find are taken singly.
#if defined(KVTRAIN_TOPK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVTRAIN_TOPK_INL_H
#undef KVTRAIN_TOPK_INL_H
#else
#define KVTRAIN_TOPK_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "kernels/cpu/simd/half-inl.h"
#include "kernels/cpu/simd/two_bit-inl.h"
#include "kernels/topk_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {

class TopKEncoder {
 public:
  // Writes block `index` of `out`, from the `count` values combine(input, state). Returns false if
  // it is marked.
  template <typename Combine>
  HWY_INLINE bool Encode(const float* input, const float* state, unsigned count,
                         const Combine& combine, size_t index, void* out) {
    ForEachVector<float>(count, [&](auto d, size_t i) HWY_ATTR {
      const auto total = combine(hn::LoadU(d, input + i), hn::LoadU(d, state + i));
      hn::StoreU(total, d, totals_ + i);
      const hn::Rebind<int16_t, decltype(d)> shorts;
      const auto bits = hn::BitCast(IntsOf<decltype(d)>(), hn::Abs(total));
      hn::StoreU(hn::DemoteTo(shorts, hn::ShiftRight<16>(bits)), shorts, magnitudes_ + i);
    });
    count_ = count;
    std::fill(magnitudes_ + count, magnitudes_ + kTopKValues, 0);
    Select();
    SetLevels();
    plain::TopKWriter writer(levels_);
    for (const unsigned i : sent()) writer.Add(i, totals_[i] < 0, IsHigh(i));
    writer.Store(index, count, out);
    return !plain::IsMarked(levels_);
  }

  // Writes what the block does not carry.
  void KeepRemainder(float* residual) const {
    std::copy_n(totals_, count_, residual);
    for (const unsigned i : sent()) {
      residual[i] = totals_[i] - plain::LevelOf(levels_, totals_[i] < 0, IsHigh(i));
    }
  }

 private:
  using Shorts = hn::CappedTag<int16_t, 32>;

  std::span<const uint16_t> sent() const { return {sent_, sent_count_}; }
  bool IsHigh(unsigned i) const { return std::abs(totals_[i]) > split_; }

  HWY_INLINE hn::Mask<Shorts> Above(size_t i, unsigned magnitude) const {
    return hn::Gt(hn::Load(Shorts(), magnitudes_ + i),
                  hn::Set(Shorts(), static_cast<int16_t>(magnitude)));
  }

  HWY_INLINE size_t CountAbove(unsigned magnitude) const {
    size_t count = 0;
    for (size_t i = 0; i < kTopKValues; i += hn::Lanes(Shorts())) {
      count += hn::CountTrue(Shorts(), Above(i, magnitude));
    }
    return count;
  }

  void Select() {
    const unsigned quota = plain::TopKQuota(count_);
    const unsigned least = std::max(1U, plain::LargestWhere(15, [&](unsigned magnitude) HWY_ATTR {
                                      return CountAbove(magnitude - 1) >= quota;
                                    }));
    // Of the values at the least magnitude, only the first few may fit.
    size_t ties = quota - CountAbove(least);
    sent_count_ = 0;
    for (size_t first = 0; first < kTopKValues; first += 64) {
      uint64_t found = 0;
      for (size_t i = 0; i < 64; i += hn::Lanes(Shorts())) {
        uint64_t bits = 0;
        hn::StoreMaskBits(Shorts(), Above(first + i, least - 1), reinterpret_cast<uint8_t*>(&bits));
        found |= bits << i;
      }
      for (; found != 0; found &= found - 1) {
        const size_t i = first + std::countr_zero(found);
        if (magnitudes_[i] == static_cast<int16_t>(least)) {
          if (ties == 0) continue;
          --ties;
        }
        sent_[sent_count_++] = static_cast<uint16_t>(i);
      }
    }
  }

  void SetLevels() {
    float smallest = INFINITY;
    float largest = 0;
    for (const unsigned i : sent()) {
      smallest = std::min(smallest, std::abs(totals_[i]));
      largest = std::max(largest, std::abs(totals_[i]));
    }
    split_ = plain::TopKSplit(smallest, largest);
    HWY_ALIGN float sums[2][kBlockLanes] = {};
    size_t high_count = 0;
    for (const unsigned i : sent()) {
      const size_t high = IsHigh(i) ? 1 : 0;
      sums[high][i % kBlockLanes] += std::abs(totals_[i]);
      high_count += high;
    }
    levels_ = {plain::MeanLevel(SumLanes(sums[0]), sent_count_ - high_count),
               plain::MeanLevel(SumLanes(sums[1]), high_count)};
  }

  HWY_ALIGN float totals_[kTopKValues];
  // As plain::ShortMagnitude.
  HWY_ALIGN int16_t magnitudes_[kTopKValues];
  // The positions of the values to send, rising.
  uint16_t sent_[kTopKValues / kBlockValues * kTopKEntries];
  size_t sent_count_;
  unsigned count_;
  float split_;
  TopKLevels levels_;
};

// Decodes block `index` of `in` into the `count` values at `out`.
HWY_INLINE void DecodeTopKBlock(const void* in, size_t index, unsigned count,
                                const DecodeOptions& options, float* out) {
  HWY_ALIGN float values[kTopKValues] = {};
  plain::TopKReader reader(in, index, count);
  if (!reader.marked()) {
    for (; reader.row() < plain::kTopKRows; reader.Next()) {
      values[reader.row() * kBlockLanes + reader.lane()] = reader.value();
    }
  } else if (!options.marked_as_zero) {
    std::fill_n(values, count, plain::NotANumber());
  }
  const auto scale = static_cast<float>(options.scale);
  ForEachVector<float>(count, [&values, scale, add = options.add, out](auto d, size_t i) HWY_ATTR {
    const auto value = hn::Mul(hn::LoadU(d, values + i), hn::Set(d, scale));
    hn::StoreU(add ? hn::Add(hn::LoadU(d, out + i), value) : value, d, out + i);
  });
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
