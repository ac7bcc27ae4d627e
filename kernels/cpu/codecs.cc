#include "kernels/cpu/codecs.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/ternary_row.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/codecs.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/half-inl.h"
#include "kernels/cpu/simd/topk-inl.h"
#include "kernels/cpu/simd/two_bit-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kBlocksAhead = 2;
constexpr size_t kPageBytes = 4096;
constexpr size_t kPagesAtOnce = 8;
constexpr size_t kRunBytes = 128;

// An Intel core prefetches each page by itself, so it reads several side by side faster than one
// after another. On AMD's Zen 3 that order makes a copy over four times as slow.
bool PrefersPagesSideBySide() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

// Calls body(offset) for the vectors of `step` bytes from `first` on, in whole groups of pages, and
// returns where those end. Where that order is not faster, it leaves all of them to the caller.
template <typename Body>
HWY_INLINE size_t ForEachVectorAcrossPages(size_t first, size_t end, size_t step,
                                           const Body& body) {
  if (!PrefersPagesSideBySide()) return first;
  const size_t run = std::max(step, kRunBytes);
  for (; first + kPagesAtOnce * kPageBytes <= end; first += kPagesAtOnce * kPageBytes) {
    for (size_t offset = first; offset < first + kPageBytes; offset += run) {
      for (size_t page = 0; page < kPagesAtOnce; ++page) {
        for (size_t i = 0; i < run; i += step) body(offset + page * kPageBytes + i);
      }
    }
  }
  return first;
}

// Calls encode(jobs, blocks), with arrays of either kStreams or one, until all blocks are written.
template <typename Block, typename Encode>
HWY_INLINE void EncodeBlocks(const float* input, float* state, size_t count, void* out,
                             const Encode& encode) {
  const size_t stream_blocks = count / kBlockValues / kStreams;
  for (size_t step = 0; step < stream_blocks; ++step) {
    std::array<BlockJob, kStreams> jobs{};
    std::array<Block, kStreams> blocks{};
    for (size_t i = 0; i < kStreams; ++i) {
      const size_t first = (i * stream_blocks + step) * kBlockValues;
      const size_t later = std::min(step + kBlocksAhead, stream_blocks - 1) * kBlockValues +
                           i * kBlockValues / kStreams;
      jobs[i] = {input + first, state + first, kBlockValues, static_cast<ptrdiff_t>(later - first),
                 stream_blocks * kBlockValues};
    }
    encode(jobs, blocks);
    for (size_t i = 0; i < kStreams; ++i) StoreAt(out, i * stream_blocks + step, blocks[i]);
  }
  for (size_t first = kStreams * stream_blocks * kBlockValues; first < count;
       first += kBlockValues) {
    const size_t size = std::min(kBlockValues, count - first);
    float padded_input[kBlockValues] = {};
    float padded_state[kBlockValues] = {};
    std::copy_n(input + first, size, padded_input);
    std::copy_n(state + first, size, padded_state);
    std::array<Block, 1> block{};
    encode(std::array{BlockJob{padded_input, padded_state, size}}, block);
    StoreAt(out, first / kBlockValues, block[0]);
    std::copy_n(padded_state, size, state + first);
  }
}

EncodeCounts EncodeThresholded(Codec codec, const float* values, size_t count, float* residual,
                               void* out) {
  EncodeCounts counts;
  EncodeBlocks<TwoBitBlock>(values, residual, count, out,
                            [&](const auto& jobs, auto& blocks) HWY_ATTR {
                              for (size_t i = 0; i < jobs.size(); ++i)
                                EncodeTwoBit(codec, jobs[i], blocks[i], counts);
                            });
  return counts;
}

EncodeCounts EncodeAuto(Codec codec, const float* values, size_t count, float* residual,
                        void* out) {
  EncodeCounts counts;
  const auto add = [](FloatVector value, FloatVector kept)
                       HWY_ATTR { return hn::Add(kept, value); };
  const auto keep = [&](const AutoEncoder& encoder, BlockJob job, const TwoBitAutoBlock& block)
                        HWY_ATTR {
                          if (plain::IsMarked(block)) {
                            ++counts.marked_blocks;
                          } else {
                            encoder.KeepRemainder(job, block);
                          }
                        };
  EncodeBlocks<TwoBitAutoBlock>(values, residual, count, out,
                                [&](const auto& jobs, auto& blocks)
                                    HWY_ATTR { EncodeTwoBitAuto(codec, jobs, blocks, add, keep); });
  return counts;
}

// Calls body(index, first, size) for each topk block.
template <typename Body>
HWY_INLINE void ForEachTopKBlock(size_t count, const Body& body) {
  for (size_t index = 0; index * kTopKValues < count; ++index) {
    body(index, index * kTopKValues, plain::ValuesInTopKBlock(index, count));
  }
}

EncodeCounts EncodeTopK(const float* values, size_t count, float* residual, void* out) {
  EncodeCounts counts;
  const auto add = [](auto value, auto kept) HWY_ATTR { return hn::Add(value, kept); };
  ForEachTopKBlock(count, [&](size_t index, size_t first, unsigned size) HWY_ATTR {
    TopKEncoder encoder;
    if (encoder.Encode(values + first, residual + first, size, add, index, out)) {
      encoder.KeepRemainder(residual + first);
    } else {
      ++counts.marked_blocks;
    }
  });
  return counts;
}

void DecodeTopK(const void* in, size_t count, const DecodeOptions& options, float* out) {
  ForEachTopKBlock(count, [&](size_t index, size_t first, unsigned size)
                              HWY_ATTR { DecodeTopKBlock(in, index, size, options, out + first); });
}

template <typename Block>
void DecodeBlocks(Codec codec, const void* in, size_t count, DecodeOptions options, float* out) {
  size_t first = 0;
  for (; first + kBlockValues <= count; first += kBlockValues) {
    DecodeBlock(codec, LoadAt<Block>(in, first / kBlockValues), options, out + first);
  }
  if (first == count) return;
  float padded[kBlockValues] = {};
  std::copy(out + first, out + count, padded);
  DecodeBlock(codec, LoadAt<Block>(in, first / kBlockValues), options, padded);
  std::copy_n(padded, count - first, out + first);
}

template <typename Narrow>
void EncodeNarrow(const float* values, size_t count, void* out) {
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    StoreNarrow(d, hn::LoadU(d, values + i), static_cast<Narrow*>(out) + i);
  });
}

template <typename Stored, typename T>
void DecodeWhole(const void* in, size_t count, DecodeOptions options, T* out) {
  const auto decode = [=](auto d, size_t i) HWY_ATTR {
    const auto value = hn::Mul(LoadWide(d, static_cast<const Stored*>(in) + i),
                               hn::Set(d, static_cast<T>(options.scale)));
    hn::StoreU(options.add ? hn::Add(hn::LoadU(d, out + i), value) : value, d, out + i);
  };
  const hn::ScalableTag<T> whole;
  const auto decode_at = [=](size_t offset) HWY_ATTR { decode(whole, offset / sizeof(T)); };
  const size_t done =
      ForEachVectorAcrossPages(0, count * sizeof(T), hn::Lanes(whole) * sizeof(T), decode_at) /
      sizeof(T);
  ForEachVector<T>(count - done, [=](auto d, size_t i) HWY_ATTR { decode(d, done + i); });
}

}  // namespace

EncodeCounts EncodeValues(Codec codec, const void* values, size_t count, float* residual,
                          void* out) {
  const auto* floats = static_cast<const float*>(values);
  switch (codec.encoding) {
    case Encoding::kFloat32:
    case Encoding::kFloat64:
      if (count > 0) std::memcpy(out, values, EncodedBytes(codec.encoding, count));
      break;
    case Encoding::kFloat16:
      EncodeNarrow<Float16>(floats, count, out);
      break;
    case Encoding::kBFloat16:
      EncodeNarrow<BFloat16>(floats, count, out);
      break;
    case Encoding::kTernaryRow:
      return {.marked_blocks = EncodeTernaryRow(floats, count, Random(codec.seed), out) ? 0U : 1U};
    case Encoding::kTwoBit:
      return EncodeThresholded(codec, floats, count, residual, out);
    case Encoding::kTwoBitAuto:
      return EncodeAuto(codec, floats, count, residual, out);
    case Encoding::kTopK:
      return EncodeTopK(floats, count, residual, out);
  }
  return {};
}

void DecodeValues(const Codec& codec, const void* in, size_t count, const DecodeOptions& options,
                  void* out) {
  auto* floats = static_cast<float*>(out);
  switch (codec.encoding) {
    case Encoding::kFloat32:
      return DecodeWhole<float>(in, count, options, floats);
    case Encoding::kFloat64:
      return DecodeWhole<double>(in, count, options, static_cast<double*>(out));
    case Encoding::kFloat16:
      return DecodeWhole<Float16>(in, count, options, floats);
    case Encoding::kBFloat16:
      return DecodeWhole<BFloat16>(in, count, options, floats);
    case Encoding::kTernaryRow:
      return DecodeTernaryRow(in, count, options, out);
    case Encoding::kTwoBit:
      return DecodeBlocks<TwoBitBlock>(codec, in, count, options, floats);
    case Encoding::kTwoBitAuto:
      return DecodeBlocks<TwoBitAutoBlock>(codec, in, count, options, floats);
    case Encoding::kTopK:
      return DecodeTopK(in, count, options, floats);
  }
}

void EncodeDifferences(Codec codec, const float* exact, size_t count, float* view, void* out) {
  const auto subtract = [](auto value, auto held) HWY_ATTR { return hn::Sub(value, held); };
  if (codec.encoding == Encoding::kTopK) {
    return ForEachTopKBlock(count, [&](size_t index, size_t first, unsigned size) HWY_ATTR {
      TopKEncoder encoder;
      encoder.Encode(exact + first, view + first, size, subtract, index, out);
      DecodeTopKBlock(out, index, size, {.add = true}, view + first);
    });
  }
  const auto show = [&](const AutoEncoder& /*encoder*/, BlockJob job, TwoBitAutoBlock& block)
                        HWY_ATTR {
                          if (codec.for_adaptive_optimizer && !plain::IsMarked(block)) {
                            for (uint16_t* level : {&block.low_level, &block.high_level}) {
                              *level = ToBFloat16(kLookaheadGain * ToFloat(BFloat16{*level})).bits;
                            }
                          }
                          DecodeBlock({}, block, {.add = true}, job.state);
                        };
  EncodeBlocks<TwoBitAutoBlock>(exact, view, count, out,
                                [&](const auto& jobs, auto& blocks) HWY_ATTR {
                                  EncodeTwoBitAuto({codec.encoding}, jobs, blocks, subtract, show);
                                });
}

void StreamBytes(const void* from, size_t bytes, void* out) {
  const size_t step = hn::Lanes(hn::ScalableTag<uint32_t>()) * sizeof(uint32_t);
  const auto* source = static_cast<const char*>(from);
  auto* target = static_cast<char*>(out);
  // Whole cache lines are written at a time.
  size_t i = std::min(bytes, -reinterpret_cast<uintptr_t>(out) % std::max(step, kRunBytes));
  std::copy_n(source, i, target);
  const auto copy_vector = [=](size_t at) HWY_ATTR {
    const hn::ScalableTag<uint32_t> d;
    const auto lanes = hn::LoadU(d, reinterpret_cast<const uint32_t*>(source + at));
    hn::Stream(lanes, d, reinterpret_cast<uint32_t*>(target + at));
  };
  for (i = ForEachVectorAcrossPages(i, bytes, step, copy_vector); i + step <= bytes; i += step) {
    copy_vector(i);
  }
  hwy::FlushStream();
  std::copy_n(source + i, bytes - i, target + i);
}

const char* TargetInUse() { return hwy::TargetName(HWY_TARGET); }

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(EncodeValues);
HWY_EXPORT(DecodeValues);
HWY_EXPORT(EncodeDifferences);
HWY_EXPORT(StreamBytes);
HWY_EXPORT(TargetInUse);

EncodeCounts Encode(const Codec& codec, const void* values, size_t count, float* residual,
                    void* out) {
  return HWY_DYNAMIC_DISPATCH(EncodeValues)(codec, values, count, residual, out);
}

void Decode(const Codec& codec, const void* in, size_t count, const DecodeOptions& options,
            void* out) {
  HWY_DYNAMIC_DISPATCH(DecodeValues)(codec, in, count, options, out);
}

void EncodeDifference(const Codec& codec, const float* exact, size_t count, float* view,
                      void* out) {
  HWY_DYNAMIC_DISPATCH(EncodeDifferences)(codec, exact, count, view, out);
}

void CopyPastCache(const void* from, size_t bytes, void* out) {
  HWY_DYNAMIC_DISPATCH(StreamBytes)(from, bytes, out);
}

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetInUse)(); }

}  // namespace kvtrain::cpu
#endif
