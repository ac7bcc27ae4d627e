// The 2-bit codecs on one whole block. A shorter block is padded with zeros by the caller.
#if defined(KVTRAIN_TWO_BIT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVTRAIN_TWO_BIT_INL_H
#undef KVTRAIN_TWO_BIT_INL_H
#else
#define KVTRAIN_TWO_BIT_INL_H
#endif

#include <cmath>

#include "kernels/codec_blocks.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {

using Floats = hn::CappedTag<float, kBlockLanes>;
using FloatVector = hn::Vec<Floats>;

// The mask as part of a plane's word, for the vector that starts at `lane`.
HWY_INLINE uint32_t PlaneBits(hn::Mask<Floats> mask, size_t lane) {
  uint64_t bits = 0;
  hn::StoreMaskBits(Floats(), mask, reinterpret_cast<uint8_t*>(&bits));
  return static_cast<uint32_t>(bits << lane);
}

HWY_INLINE hn::Mask<Floats> PlaneMask(const uint32_t* plane, size_t i) {
  const uint64_t bits = plane[i / kBlockLanes] >> (i % kBlockLanes);
  return hn::LoadMaskBits(Floats(), reinterpret_cast<const uint8_t*>(&bits));
}

HWY_INLINE size_t CountBits(const uint32_t* plane) {
  size_t count = 0;
  for (size_t i = 0; i < kBlockRows / 2; ++i) count += hwy::PopCount(LoadAt<uint64_t>(plane, i));
  return count;
}

// plain::SumLanes, in its order.
template <size_t Width = kBlockLanes / 2>
HWY_INLINE float SumLanes(float* lanes) {
  const hn::CappedTag<float, Width> d;
  for (size_t i = 0; i < Width; i += hn::Lanes(d)) {
    hn::Store(hn::Add(hn::Load(d, lanes + i), hn::Load(d, lanes + Width + i)), d, lanes + i);
  }
  if constexpr (Width == 1) {
    return lanes[0];
  } else {
    return SumLanes<Width / 2>(lanes);
  }
}

// The values that a block carries, from value `i` on.
HWY_INLINE FloatVector ValuesAt(const Codec& codec, const TwoBitBlock& block, size_t i) {
  const Floats d;
  return hn::IfThenElse(
      PlaneMask(block.positive, i), hn::Set(d, codec.positive),
      hn::IfThenElseZero(PlaneMask(block.negative, i), hn::Set(d, codec.negative)));
}

HWY_INLINE FloatVector ValuesAt(const Codec& /*codec*/, const TwoBitAutoBlock& block, size_t i) {
  const Floats d;
  const auto level =
      hn::IfThenElse(PlaneMask(block.high, i), hn::Set(d, ToFloat(BFloat16{block.high_level})),
                     hn::Set(d, ToFloat(BFloat16{block.low_level})));
  return hn::IfThenElse(PlaneMask(block.negative, i), hn::Neg(level), level);
}

HWY_INLINE TwoBitBlock EncodeTwoBit(const Codec& codec, const float* HWY_RESTRICT values,
                                    float* HWY_RESTRICT residual, EncodeCounts& counts) {
  const Floats d;
  HWY_ALIGN float totals[kBlockValues];
  // x - x is 0 unless x is NaN or infinite.
  auto flaws = hn::Zero(d);
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    const auto total = hn::Add(hn::LoadU(d, residual + i), hn::LoadU(d, values + i));
    flaws = hn::Or(flaws, hn::Sub(total, total));
    hn::Store(total, d, totals + i);
  }
  if (!hn::AllTrue(d, hn::Eq(flaws, hn::Zero(d)))) {
    ++counts.marked_blocks;
    return plain::MarkedBlock<TwoBitBlock>();
  }

  const auto positive = hn::Set(d, codec.positive);
  const auto negative = hn::Set(d, codec.negative);
  TwoBitBlock block{};
  for (size_t row = 0; row < kBlockRows; ++row) {
    for (size_t lane = 0; lane < kBlockLanes; lane += hn::Lanes(d)) {
      const size_t i = row * kBlockLanes + lane;
      const auto total = hn::Load(d, totals + i);
      const auto up = hn::Ge(total, positive);
      const auto down = hn::Le(total, negative);
      const auto sent = hn::IfThenElse(up, positive, hn::IfThenElseZero(down, negative));
      const auto kept = hn::Sub(total, sent);
      hn::StoreU(kept, d, residual + i);
      block.positive[row] |= PlaneBits(up, lane);
      block.negative[row] |= PlaneBits(down, lane);
      counts.saturated += hn::CountTrue(d, hn::Or(hn::Ge(kept, positive), hn::Le(kept, negative)));
    }
  }
  counts.sent += CountBits(block.positive) + CountBits(block.negative);
  return block;
}

// `totals` is aligned, and zero from `count` on.
HWY_INLINE TwoBitAutoBlock QuantizeTwoBitAuto(const float* HWY_RESTRICT totals, size_t count) {
  const Floats d;
  HWY_ALIGN float squares[kBlockLanes];
  for (size_t lane = 0; lane < kBlockLanes; lane += hn::Lanes(d)) {
    auto sum = hn::Zero(d);
    for (size_t row = 0; row < kBlockRows; ++row) {
      const auto total = hn::Load(d, totals + row * kBlockLanes + lane);
      sum = hn::Add(sum, hn::Mul(total, total));
    }
    hn::Store(sum, d, squares + lane);
  }
  const auto rms = hn::Set(d, std::sqrt(SumLanes(squares) / static_cast<float>(count)));

  TwoBitAutoBlock block{};
  HWY_ALIGN float low[kBlockLanes];
  HWY_ALIGN float high[kBlockLanes];
  for (size_t lane = 0; lane < kBlockLanes; lane += hn::Lanes(d)) {
    auto low_sum = hn::Zero(d);
    auto high_sum = hn::Zero(d);
    for (size_t row = 0; row < kBlockRows; ++row) {
      const auto total = hn::Load(d, totals + row * kBlockLanes + lane);
      const auto magnitude = hn::Abs(total);
      const auto is_high = hn::Gt(magnitude, rms);
      low_sum = hn::Add(low_sum, hn::IfThenZeroElse(is_high, magnitude));
      high_sum = hn::Add(high_sum, hn::IfThenElseZero(is_high, magnitude));
      block.high[row] |= PlaneBits(is_high, lane);
      block.negative[row] |= PlaneBits(hn::Lt(total, hn::Zero(d)), lane);
    }
    hn::Store(low_sum, d, low + lane);
    hn::Store(high_sum, d, high + lane);
  }
  const size_t high_count = CountBits(block.high);
  block.low_level = plain::MeanLevel(SumLanes(low), count - high_count);
  block.high_level = plain::MeanLevel(SumLanes(high), high_count);
  return plain::IsMarked(block) ? plain::MarkedBlock<TwoBitAutoBlock>() : block;
}

HWY_INLINE TwoBitAutoBlock EncodeTwoBitAuto(const float* HWY_RESTRICT values, size_t count,
                                            float* HWY_RESTRICT residual, EncodeCounts& counts) {
  const Floats d;
  HWY_ALIGN float totals[kBlockValues];
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    hn::Store(hn::Add(hn::LoadU(d, residual + i), hn::LoadU(d, values + i)), d, totals + i);
  }
  const TwoBitAutoBlock block = QuantizeTwoBitAuto(totals, count);
  if (plain::IsMarked(block)) {
    ++counts.marked_blocks;
    return block;
  }
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    hn::StoreU(hn::Sub(hn::Load(d, totals + i), ValuesAt({}, block, i)), d, residual + i);
  }
  return block;
}

template <typename Block>
HWY_INLINE void DecodeBlock(const Codec& codec, const Block& block, const DecodeOptions& options,
                            float* HWY_RESTRICT out) {
  const Floats d;
  const bool is_marked = plain::IsMarked(block);
  const auto marked = hn::Set(d, options.marked_as_zero ? 0 : plain::NotANumber());
  const auto scale = hn::Set(d, static_cast<float>(options.scale));
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    const auto value = hn::Mul(is_marked ? marked : ValuesAt(codec, block, i), scale);
    hn::StoreU(options.add ? hn::Add(hn::LoadU(d, out + i), value) : value, d, out + i);
  }
}

HWY_INLINE TwoBitAutoBlock EncodeDifferenceBlock(const float* HWY_RESTRICT exact, size_t count,
                                                 float* HWY_RESTRICT view) {
  const Floats d;
  HWY_ALIGN float difference[kBlockValues];
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    hn::Store(hn::Sub(hn::LoadU(d, exact + i), hn::LoadU(d, view + i)), d, difference + i);
  }
  const TwoBitAutoBlock block = QuantizeTwoBitAuto(difference, count);
  DecodeBlock({}, block, {.add = true}, view);
  return block;
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
