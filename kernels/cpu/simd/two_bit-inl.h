// The 2-bit codecs on whole blocks. A shorter block is padded with zeros by the caller.
#if defined(KVTRAIN_TWO_BIT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVTRAIN_TWO_BIT_INL_H
#undef KVTRAIN_TWO_BIT_INL_H
#else
#define KVTRAIN_TWO_BIT_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/codec_blocks.h"
#include "kernels/cpu/simd/vectors-inl.h"

// The loops over a block are short, and their indices into the planes should be constants.
// Unrolled and instrumented, they would take minutes to compile.
#if HWY_IS_ASAN || HWY_IS_TSAN
#define KVTRAIN_UNROLL
#define KVTRAIN_UNROLL_TWICE
#else
#define KVTRAIN_UNROLL _Pragma("GCC unroll 16")
#define KVTRAIN_UNROLL_TWICE _Pragma("GCC unroll 2")
#endif

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {

using Floats = hn::CappedTag<float, kBlockLanes>;
using FloatVector = hn::Vec<Floats>;

// One core draws more from memory when it reads in several places at once, so values are encoded
// as this many streams, a block of each in turn.
constexpr size_t kStreams = 4;

// One block to encode.
struct BlockJob {
  const float* input;
  // The residual, or the view.
  float* state;
  size_t count;
  // While it is encoded, it prefetches part of a later block of every stream. The first is this
  // many values from here, and the others follow at `stream_stride`.
  ptrdiff_t ahead = 0;
  size_t stream_stride = 0;
};

// A core has few slots for cache misses, so a job's prefetches are spread evenly over its passes.
// This issues those for `size` values of work, after `done` values of pass number `pass`.
template <size_t Passes>
HWY_INLINE void PrefetchShare(const BlockJob& job, size_t pass, size_t done, size_t size) {
  constexpr size_t kLineValues = 64 / sizeof(float);
  constexpr size_t kValuesPerFetch = Passes * kLineValues / 2;
  const size_t first = pass * kBlockValues + done;
  KVTRAIN_UNROLL
  for (size_t i = first / kValuesPerFetch; i < (first + size) / kValuesPerFetch; ++i) {
    const float* stream = (i % 2 == 0 ? job.input : job.state) + job.ahead;
    hwy::Prefetch(stream + i / 2 % kStreams * job.stream_stride + i / 2 / kStreams * kLineValues);
  }
}

// Records `mask` for the values from `i` on, in a plane that starts as zeros.
HWY_INLINE void SetPlane(uint32_t* plane, size_t i, hn::Mask<Floats> mask) {
  const size_t lanes = hn::Lanes(Floats());
  uint64_t bits = 0;
  hn::StoreMaskBits(Floats(), mask, reinterpret_cast<uint8_t*>(&bits));
  if (lanes == 16) {
    StoreAt(plane, i / 16, static_cast<uint16_t>(bits));
  } else if (lanes == 8) {
    StoreAt(plane, i / 8, static_cast<uint8_t>(bits));
  } else {
    plane[i / kBlockLanes] |= static_cast<uint32_t>(bits << (i % kBlockLanes));
  }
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

// In the order of HostWarp::Reduce.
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

HWY_INLINE void EncodeTwoBit(const Codec& codec, BlockJob job, TwoBitBlock& block,
                             EncodeCounts& counts) {
  const Floats d;
  const auto positive = hn::Set(d, codec.positive);
  const auto negative = hn::Set(d, codec.negative);
  HWY_ALIGN float old_residual[kBlockValues];
  // x - x is 0 unless x is NaN or infinite.
  auto flaws = hn::Zero(d);
  size_t sent = 0;
  size_t saturated = 0;
  KVTRAIN_UNROLL
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    PrefetchShare<1>(job, 0, i, hn::Lanes(d));
    const auto residual = hn::LoadU(d, job.state + i);
    hn::Store(residual, d, old_residual + i);
    const auto total = hn::Add(residual, hn::LoadU(d, job.input + i));
    flaws = hn::Or(flaws, hn::Sub(total, total));
    const auto up = hn::Ge(total, positive);
    const auto down = hn::Le(total, negative);
    const auto kept =
        hn::Sub(total, hn::IfThenElse(up, positive, hn::IfThenElseZero(down, negative)));
    hn::StoreU(kept, d, job.state + i);
    SetPlane(block.positive, i, up);
    SetPlane(block.negative, i, down);
    sent += hn::CountTrue(d, hn::Or(up, down));
    saturated += hn::CountTrue(d, hn::Or(hn::Ge(kept, positive), hn::Le(kept, negative)));
  }
  if (hn::AllTrue(d, hn::Eq(flaws, hn::Zero(d)))) {
    counts.sent += sent;
    counts.saturated += saturated;
  } else {
    ++counts.marked_blocks;
    block = plain::MarkedBlock<TwoBitBlock>();
    std::copy_n(old_residual, kBlockValues, job.state);
  }
}

// 2bit-auto on one block, in passes. Each pass ends in a long chain of dependent steps, so a caller
// runs a pass on several blocks before the next, and the processor overlaps the chains.
class AutoEncoder {
 public:
  // The values to encode are combine(input, state).
  template <typename Combine>
  HWY_INLINE void Measure(BlockJob job, const Combine& combine) {
    const Floats d;
    KVTRAIN_UNROLL_TWICE
    for (size_t lane = 0; lane < kBlockLanes; lane += hn::Lanes(d)) {
      auto squares = hn::Zero(d);
      KVTRAIN_UNROLL
      for (size_t row = 0; row < kBlockRows; ++row) {
        const size_t i = row * kBlockLanes + lane;
        PrefetchShare<kPasses>(job, 0, lane * kBlockRows + row * hn::Lanes(d), hn::Lanes(d));
        const auto total = combine(hn::LoadU(d, job.input + i), hn::LoadU(d, job.state + i));
        hn::Store(total, d, totals_ + i);
        squares = hn::Add(squares, hn::Mul(total, total));
      }
      hn::Store(squares, d, low_sums_ + lane);
    }
    rms_ = std::sqrt(SumLanes(low_sums_) / static_cast<float>(job.count));
  }

  HWY_INLINE void Split(BlockJob job, TwoBitAutoBlock& block) {
    const Floats d;
    const auto rms = hn::Set(d, rms_);
    auto least = hn::Set(d, 1);
    KVTRAIN_UNROLL_TWICE
    for (size_t lane = 0; lane < kBlockLanes; lane += hn::Lanes(d)) {
      auto low_sum = hn::Zero(d);
      auto high_sum = hn::Zero(d);
      KVTRAIN_UNROLL
      for (size_t row = 0; row < kBlockRows; ++row) {
        const size_t i = row * kBlockLanes + lane;
        PrefetchShare<kPasses>(job, 1, lane * kBlockRows + row * hn::Lanes(d), hn::Lanes(d));
        const auto total = hn::Load(d, totals_ + i);
        const auto magnitude = hn::Abs(total);
        const auto is_high = hn::Gt(magnitude, rms);
        least = hn::Min(least, magnitude);
        low_sum = hn::IfThenElse(is_high, low_sum, hn::Add(low_sum, magnitude));
        high_sum = hn::IfThenElse(is_high, hn::Add(high_sum, magnitude), high_sum);
        SetPlane(block.high, i, is_high);
        SetPlane(block.negative, i, hn::Lt(total, hn::Zero(d)));
      }
      hn::Store(low_sum, d, low_sums_ + lane);
      hn::Store(high_sum, d, high_sums_ + lane);
    }
    // A short block's padding does not count.
    has_zero_ = !hn::AllFalse(d, hn::Eq(least, hn::Zero(d))) &&
                (job.count == kBlockValues || std::count(totals_, totals_ + job.count, 0.0F) != 0);
  }

  HWY_INLINE void SetLevels(const Codec& codec, BlockJob job, TwoBitAutoBlock& block) {
    PrefetchShare<kPasses>(job, 2, 0, kBlockValues);
    const size_t high_count = CountBits(block.high);
    const float low = plain::MeanOf(SumLanes(low_sums_), job.count - high_count);
    const float high = plain::MeanOf(SumLanes(high_sums_), high_count);
    block.low_level = plain::LowLevel(codec, low, high, has_zero_);
    block.high_level = ToBFloat16(high).bits;
    if (plain::IsMarked(block)) block = plain::MarkedBlock<TwoBitAutoBlock>();
  }

  // Leaves in the job's state what the block does not carry.
  HWY_INLINE void KeepRemainder(BlockJob job, const TwoBitAutoBlock& block) const {
    const Floats d;
    const auto rms = hn::Set(d, rms_);
    const auto low = hn::Set(d, ToFloat(BFloat16{block.low_level}));
    const auto high = hn::Set(d, ToFloat(BFloat16{block.high_level}));
    KVTRAIN_UNROLL
    for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
      PrefetchShare<kPasses>(job, 3, i, hn::Lanes(d));
      const auto total = hn::Load(d, totals_ + i);
      const auto level = hn::IfThenElse(hn::Gt(hn::Abs(total), rms), high, low);
      const auto sent = hn::IfThenElse(hn::Lt(total, hn::Zero(d)), hn::Neg(level), level);
      hn::StoreU(hn::Sub(total, sent), d, job.state + i);
    }
  }

 private:
  static constexpr size_t kPasses = 4;

  HWY_ALIGN float totals_[kBlockValues];
  HWY_ALIGN float low_sums_[kBlockLanes];
  HWY_ALIGN float high_sums_[kBlockLanes];
  float rms_;
  bool has_zero_;
};

// Calls finish(encoder, job, block) for each block once it is complete.
template <size_t N, typename Combine, typename Finish>
HWY_INLINE void EncodeTwoBitAuto(const Codec& codec, const std::array<BlockJob, N>& jobs,
                                 std::array<TwoBitAutoBlock, N>& blocks, const Combine& combine,
                                 const Finish& finish) {
  std::array<AutoEncoder, N> encoders;
  for (size_t i = 0; i < N; ++i) encoders[i].Measure(jobs[i], combine);
  for (size_t i = 0; i < N; ++i) encoders[i].Split(jobs[i], blocks[i]);
  for (size_t i = 0; i < N; ++i) encoders[i].SetLevels(codec, jobs[i], blocks[i]);
  for (size_t i = 0; i < N; ++i) finish(encoders[i], jobs[i], blocks[i]);
}

template <typename Block>
HWY_INLINE void DecodeBlock(const Codec& codec, const Block& block, const DecodeOptions& options,
                            float* HWY_RESTRICT out) {
  const Floats d;
  const bool is_marked = plain::IsMarked(block);
  const auto marked = hn::Set(d, options.marked_as_zero ? 0 : plain::NotANumber());
  const auto scale = hn::Set(d, static_cast<float>(options.scale));
  KVTRAIN_UNROLL
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    const auto value = hn::Mul(is_marked ? marked : ValuesAt(codec, block, i), scale);
    hn::StoreU(options.add ? hn::Add(hn::LoadU(d, out + i), value) : value, d, out + i);
  }
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
