// The codecs as plain loops over one block. They define the bytes: the GPU runs them as they are,
// and the Highway kernels are tested against them.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/codec.h"
#include "kernels/half.h"

namespace kvtrain::plain {

KVTRAIN_PORTABLE float NotANumber() { return FloatOf(0x7fc00000); }

KVTRAIN_PORTABLE bool TestBit(const uint32_t* plane, size_t i) {
  return ((plane[i / kBlockLanes] >> (i % kBlockLanes)) & 1) != 0;
}

KVTRAIN_PORTABLE void SetBit(uint32_t* plane, size_t i) {
  plane[i / kBlockLanes] |= 1U << (i % kBlockLanes);
}

// Sums are taken down each lane and then by halves, an order that any vector width can follow.
KVTRAIN_PORTABLE float SumLanes(float* lanes) {
  for (size_t width = kBlockLanes / 2; width > 0; width /= 2) {
    for (size_t i = 0; i < width; ++i) lanes[i] += lanes[i + width];
  }
  return lanes[0];
}

KVTRAIN_PORTABLE uint16_t MeanLevel(float sum, size_t count) {
  return ToBFloat16(count == 0 ? 0 : sum / static_cast<float>(count)).bits;
}

KVTRAIN_PORTABLE bool IsMarked(const TwoBitBlock& block) {
  return (block.positive[0] & block.negative[0]) != 0;
}

KVTRAIN_PORTABLE bool IsMarked(const TwoBitAutoBlock& block) {
  return !IsFinite(ToFloat(BFloat16{block.low_level})) ||
         !IsFinite(ToFloat(BFloat16{block.high_level}));
}

template <typename Block>
KVTRAIN_PORTABLE Block MarkedBlock() {
  Block block;
  memset(&block, 0xff, sizeof(block));
  return block;
}

KVTRAIN_PORTABLE float ValueAt(const Codec& codec, const TwoBitBlock& block, size_t i) {
  if (TestBit(block.positive, i)) return codec.positive;
  return TestBit(block.negative, i) ? codec.negative : 0;
}

KVTRAIN_PORTABLE float ValueAt(const Codec& /*codec*/, const TwoBitAutoBlock& block, size_t i) {
  const float level =
      ToFloat(BFloat16{TestBit(block.high, i) ? block.high_level : block.low_level});
  return TestBit(block.negative, i) ? -level : level;
}

KVTRAIN_PORTABLE TwoBitBlock QuantizeTwoBit(const Codec& codec, const float* values, size_t count) {
  TwoBitBlock block{};
  for (size_t i = 0; i < count; ++i) {
    if (!IsFinite(values[i])) return MarkedBlock<TwoBitBlock>();
    if (values[i] >= codec.positive) SetBit(block.positive, i);
    if (values[i] <= codec.negative) SetBit(block.negative, i);
  }
  return block;
}

KVTRAIN_PORTABLE TwoBitAutoBlock QuantizeTwoBitAuto(const float* values, size_t count) {
  float squares[kBlockLanes] = {};
  for (size_t i = 0; i < count; ++i) squares[i % kBlockLanes] += values[i] * values[i];
  const float rms = sqrtf(SumLanes(squares) / static_cast<float>(count));

  TwoBitAutoBlock block{};
  float low[kBlockLanes] = {};
  float high[kBlockLanes] = {};
  size_t high_count = 0;
  for (size_t i = 0; i < count; ++i) {
    const float magnitude = fabsf(values[i]);
    if (values[i] < 0) SetBit(block.negative, i);
    if (magnitude > rms) {
      SetBit(block.high, i);
      high[i % kBlockLanes] += magnitude;
      ++high_count;
    } else {
      low[i % kBlockLanes] += magnitude;
    }
  }
  block.low_level = MeanLevel(SumLanes(low), count - high_count);
  block.high_level = MeanLevel(SumLanes(high), high_count);
  return IsMarked(block) ? MarkedBlock<TwoBitAutoBlock>() : block;
}

// Leaves in `residual` what `block` does not carry of `totals`.
template <typename Block>
KVTRAIN_PORTABLE EncodeCounts KeepRemainder(const Codec& codec, const Block& block,
                                            const float* totals, size_t count, float* residual) {
  EncodeCounts counts;
  if (IsMarked(block)) {
    counts.marked_blocks = 1;
    return counts;
  }
  for (size_t i = 0; i < count; ++i) {
    const float sent = ValueAt(codec, block, i);
    residual[i] = totals[i] - sent;
    if (codec.encoding != Encoding::kTwoBit) continue;
    if (sent != 0) ++counts.sent;
    if (residual[i] >= codec.positive || residual[i] <= codec.negative) ++counts.saturated;
  }
  return counts;
}

KVTRAIN_PORTABLE size_t ValuesInBlock(size_t index, size_t total) {
  const size_t left = total - index * kBlockValues;
  return left < kBlockValues ? left : kBlockValues;
}

// Encodes block `index` of `total` floats. The pointers are to the whole arrays.
KVTRAIN_PORTABLE EncodeCounts EncodeBlock(const Codec& codec, size_t index, size_t total,
                                          const float* values, float* residual, void* out) {
  const size_t first = index * kBlockValues;
  const size_t count = ValuesInBlock(index, total);
  if (!HasResidual(codec.encoding)) {
    for (size_t i = first; i < first + count; ++i) {
      if (codec.encoding == Encoding::kFloat32) StoreAt(out, i, values[i]);
      if (codec.encoding == Encoding::kFloat16) StoreAt(out, i, ToFloat16(values[i]));
      if (codec.encoding == Encoding::kBFloat16) StoreAt(out, i, ToBFloat16(values[i]));
    }
    return {};
  }
  float totals[kBlockValues];
  for (size_t i = 0; i < count; ++i) totals[i] = residual[first + i] + values[first + i];
  if (codec.encoding == Encoding::kTwoBit) {
    const TwoBitBlock block = QuantizeTwoBit(codec, totals, count);
    StoreAt(out, index, block);
    return KeepRemainder(codec, block, totals, count, residual + first);
  }
  const TwoBitAutoBlock block = QuantizeTwoBitAuto(totals, count);
  StoreAt(out, index, block);
  return KeepRemainder(codec, block, totals, count, residual + first);
}

template <typename Block>
KVTRAIN_PORTABLE float DecodeFromBlock(const Codec& codec, const void* in, size_t i, float marked) {
  const auto block = LoadAt<Block>(in, i / kBlockValues);
  return IsMarked(block) ? marked : ValueAt(codec, block, i % kBlockValues);
}

// Decodes value `i` of `in` into `out[i]`.
KVTRAIN_PORTABLE void DecodeValue(const Codec& codec, const void* in, size_t i,
                                  const DecodeOptions& options, float* out) {
  const float marked = options.marked_as_zero ? 0 : NotANumber();
  float value = 0;
  if (codec.encoding == Encoding::kFloat32) value = LoadAt<float>(in, i);
  if (codec.encoding == Encoding::kFloat16) value = ToFloat(LoadAt<Float16>(in, i));
  if (codec.encoding == Encoding::kBFloat16) value = ToFloat(LoadAt<BFloat16>(in, i));
  if (codec.encoding == Encoding::kTwoBit) {
    value = DecodeFromBlock<TwoBitBlock>(codec, in, i, marked);
  }
  if (codec.encoding == Encoding::kTwoBitAuto) {
    value = DecodeFromBlock<TwoBitAutoBlock>(codec, in, i, marked);
  }
  value *= static_cast<float>(options.scale);
  out[i] = options.add ? out[i] + value : value;
}

}  // namespace kvtrain::plain
