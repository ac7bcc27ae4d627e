#include "kernels/cpu/codecs.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/codecs.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "kernels/cpu/half-inl.h"
#include "kernels/cpu/two_bit-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kPrefetchValues = 4 * kBlockValues;
constexpr size_t kCacheLineValues = 16;

// Writes encode(input, state, count) for each block. The last one is padded with zeros.
template <typename EncodeBlock>
HWY_INLINE void EncodeBlocks(const float* input, float* state, size_t count, void* out,
                             const EncodeBlock& encode) {
  size_t first = 0;
  for (; first + kBlockValues <= count; first += kBlockValues) {
    // A block's arithmetic touches no new memory, which leaves the hardware prefetcher idle.
    if (first + kPrefetchValues + kBlockValues <= count) {
      for (size_t i = 0; i < kBlockValues; i += kCacheLineValues) {
        hwy::Prefetch(input + first + kPrefetchValues + i);
        hwy::Prefetch(state + first + kPrefetchValues + i);
      }
    }
    StoreAt(out, first / kBlockValues, encode(input + first, state + first, kBlockValues));
  }
  if (first == count) return;
  float padded_input[kBlockValues] = {};
  float padded_state[kBlockValues] = {};
  std::copy(input + first, input + count, padded_input);
  std::copy(state + first, state + count, padded_state);
  StoreAt(out, first / kBlockValues, encode(padded_input, padded_state, count - first));
  std::copy_n(padded_state, count - first, state + first);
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
  ForEachVector<T>(count, [=](auto d, size_t i) HWY_ATTR {
    const auto value = hn::Mul(LoadWide(d, static_cast<const Stored*>(in) + i),
                               hn::Set(d, static_cast<T>(options.scale)));
    hn::StoreU(options.add ? hn::Add(hn::LoadU(d, out + i), value) : value, d, out + i);
  });
}

}  // namespace

EncodeCounts EncodeValues(Codec codec, const void* values, size_t count, float* residual,
                          void* out) {
  const auto* floats = static_cast<const float*>(values);
  EncodeCounts counts;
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
    case Encoding::kTwoBit:
      EncodeBlocks(floats, residual, count, out,
                   [&](const float* input, float* kept, size_t /*size*/)
                       HWY_ATTR { return EncodeTwoBit(codec, input, kept, counts); });
      break;
    case Encoding::kTwoBitAuto:
      EncodeBlocks(floats, residual, count, out,
                   [&](const float* input, float* kept, size_t size)
                       HWY_ATTR { return EncodeTwoBitAuto(input, size, kept, counts); });
      break;
  }
  return counts;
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
    case Encoding::kTwoBit:
      return DecodeBlocks<TwoBitBlock>(codec, in, count, options, floats);
    case Encoding::kTwoBitAuto:
      return DecodeBlocks<TwoBitAutoBlock>(codec, in, count, options, floats);
  }
}

void EncodeDifferences(const float* exact, size_t count, float* view, void* out) {
  EncodeBlocks(exact, view, count, out, [](const float* input, float* held, size_t size) HWY_ATTR {
    return EncodeDifferenceBlock(input, size, held);
  });
}

const char* TargetInUse() { return hwy::TargetName(HWY_TARGET); }

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(EncodeValues);
HWY_EXPORT(DecodeValues);
HWY_EXPORT(EncodeDifferences);
HWY_EXPORT(TargetInUse);

EncodeCounts Encode(const Codec& codec, const void* values, size_t count, float* residual,
                    void* out) {
  return HWY_DYNAMIC_DISPATCH(EncodeValues)(codec, values, count, residual, out);
}

void Decode(const Codec& codec, const void* in, size_t count, const DecodeOptions& options,
            void* out) {
  HWY_DYNAMIC_DISPATCH(DecodeValues)(codec, in, count, options, out);
}

void EncodeDifference(const float* exact, size_t count, float* view, void* out) {
  HWY_DYNAMIC_DISPATCH(EncodeDifferences)(exact, count, view, out);
}

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetInUse)(); }

}  // namespace kvtrain::cpu
#endif
