// The codecs, one block at a time. They define the bytes: the GPU runs them as they are, and the
// Highway kernels are tested against them.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/codec.h"
#include "kernels/half.h"
#include "kernels/warp.h"

namespace kvtrain {

// A marked block, one that held a NaN or an infinity, has every bit set.
struct TwoBitBlock {
  uint32_t positive[kBlockRows];
  uint32_t negative[kBlockRows];
};

// A marked block has levels that are not finite.
struct TwoBitAutoBlock {
  uint16_t low_level;  // Both are BFloat16.
  uint16_t high_level;
  uint32_t negative[kBlockRows];
  uint32_t high[kBlockRows];
};

static_assert(sizeof(TwoBitBlock) == kTwoBitBlockBytes);
static_assert(sizeof(TwoBitAutoBlock) == kTwoBitAutoBlockBytes);

}  // namespace kvtrain

namespace kvtrain::plain {

static_assert(kBlockLanes == kWarpLanes, "a warp's vote is one word of a bit plane");

KVTRAIN_PORTABLE float NotANumber() { return FloatOf(0x7fc00000); }

KVTRAIN_PORTABLE float MeanOf(float sum, size_t count) {
  return count == 0 ? 0 : sum / static_cast<float>(count);
}

KVTRAIN_PORTABLE uint16_t MeanLevel(float sum, size_t count) {
  return ToBFloat16(MeanOf(sum, count)).bits;
}

// 2bit-auto's low level, from the mean magnitudes of a block's low and high values.
//
// The mean gives the least error, but no value is sent as less than the low level. So a value that
// has no gradient would move, and Adam would take a small one for larger than it is, and shorten
// its steps. Error feedback makes up for a level that is below the mean.
KVTRAIN_PORTABLE uint16_t LowLevel(const Codec& codec, float low, float high, bool has_zero) {
  // No value is high, so this level carries all of them, or the mark.
  if (high == 0) return ToBFloat16(low).bits;
  if (has_zero) return 0;
  if (!codec.for_adaptive_optimizer) return ToBFloat16(low).bits;
  // Values that are nearly alike have no small ones among them, and keep nearly their mean.
  const float gap = high - low;
  return ToBFloat16(low - (gap < low ? gap : low) / 2).bits;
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

KVTRAIN_PORTABLE bool TestBit(uint32_t word, unsigned lane) { return ((word >> lane) & 1) != 0; }

KVTRAIN_PORTABLE float ValueAt(const Codec& codec, const TwoBitBlock& block, unsigned row,
                               unsigned lane) {
  if (TestBit(block.positive[row], lane)) return codec.positive;
  return TestBit(block.negative[row], lane) ? codec.negative : 0;
}

KVTRAIN_PORTABLE float ValueAt(const Codec& /*codec*/, const TwoBitAutoBlock& block, unsigned row,
                               unsigned lane) {
  const float level =
      ToFloat(BFloat16{TestBit(block.high[row], lane) ? block.high_level : block.low_level});
  return TestBit(block.negative[row], lane) ? -level : level;
}

KVTRAIN_PORTABLE unsigned ValuesInBlock(size_t index, size_t total) {
  const size_t left = total - index * kBlockValues;
  return static_cast<unsigned>(left < kBlockValues ? left : kBlockValues);
}

// Calls body(row, lane, i) for the first `count` values of a block.
template <typename Warp, typename Body>
KVTRAIN_PORTABLE void ForEachInBlock(unsigned count, const Body& body) {
  const auto where = [&](const auto& holds) {
    for (unsigned row = 0; row < kBlockRows; ++row) {
      Warp::EachLane([&](unsigned lane) {
        const unsigned i = row * kWarpLanes + lane;
        if (holds(i)) body(row, lane, i);
      });
    }
  };
  // All blocks but the last are full, and are spared a branch for each row.
  if (count == kBlockValues) return where([](unsigned) { return true; });
  where([&](unsigned i) { return i < count; });
}

// A block's values, padded with zeros. A GPU keeps them in registers.
template <typename Warp>
struct BlockValues {
  // Sets the bit of each value for which holds(value), and returns how many that is.
  template <typename Predicate>
  KVTRAIN_PORTABLE unsigned Plane(uint32_t* plane, const Predicate& holds) const {
    unsigned set = 0;
    for (unsigned row = 0; row < kBlockRows; ++row) {
      plane[row] = Warp::Vote([&](unsigned lane) { return holds(rows[row][lane]); });
      set += CountBits(plane[row]);
    }
    return set;
  }

  template <typename Predicate>
  KVTRAIN_PORTABLE unsigned Count(const Predicate& holds) const {
    uint32_t plane[kBlockRows];
    return Plane(plane, holds);
  }

  template <typename Term>
  KVTRAIN_PORTABLE float Sum(const Term& term) const {
    return SumOf<Warp>(kWarpLanes, [&](size_t lane) {
      float sum = 0;
      for (const auto& row : rows) sum += term(row[lane]);
      return sum;
    });
  }

  // Calls body(value, i) for each value, where the block is number `index` of an array.
  template <typename Body>
  KVTRAIN_PORTABLE void ForEach(size_t index, const Body& body) {
    ForEachInBlock<Warp>(count, [&](unsigned row, unsigned lane, unsigned i) {
      body(rows[row][lane], index * kBlockValues + i);
    });
  }

  unsigned count = 0;
  typename Warp::template PerLane<float> rows[kBlockRows] = {};
};

template <typename Warp>
KVTRAIN_PORTABLE TwoBitBlock QuantizeTwoBit(const Codec& codec, const BlockValues<Warp>& values,
                                            EncodeCounts& counts) {
  if (values.Count([](float value) { return !IsFinite(value); }) != 0) {
    return MarkedBlock<TwoBitBlock>();
  }
  TwoBitBlock block;
  counts.sent = values.Plane(block.positive, [&](float value) { return value >= codec.positive; }) +
                values.Plane(block.negative, [&](float value) { return value <= codec.negative; });
  counts.saturated = values.Count([&](float value) {
    return value - codec.positive >= codec.positive || value - codec.negative <= codec.negative;
  });
  return block;
}

template <typename Warp>
KVTRAIN_PORTABLE TwoBitAutoBlock QuantizeTwoBitAuto(const Codec& codec,
                                                    const BlockValues<Warp>& values) {
  const float squares = values.Sum([](float value) { return value * value; });
  const float rms = sqrtf(squares / static_cast<float>(values.count));
  const auto is_high = [&](float value) { return fabsf(value) > rms; };

  TwoBitAutoBlock block;
  values.Plane(block.negative, [](float value) { return value < 0; });
  const unsigned high_count = values.Plane(block.high, is_high);
  const float low =
      MeanOf(values.Sum([&](float value) { return is_high(value) ? 0 : fabsf(value); }),
             values.count - high_count);
  const float high = MeanOf(
      values.Sum([&](float value) { return is_high(value) ? fabsf(value) : 0; }), high_count);
  const bool has_zero = values.Count([](float value) { return value != 0; }) < values.count;
  block.low_level = LowLevel(codec, low, high, has_zero);
  block.high_level = ToBFloat16(high).bits;
  return IsMarked(block) ? MarkedBlock<TwoBitAutoBlock>() : block;
}

// Encodes `totals` as block `index`, and adds the residual to them. The pointers are to the whole
// arrays.
template <typename Warp>
KVTRAIN_PORTABLE EncodeCounts EncodeValues(const Codec& codec, size_t index,
                                           BlockValues<Warp>& totals, float* residual, void* out) {
  const size_t first = index * kBlockValues;
  const auto each = [&](const auto& body) { totals.ForEach(index, body); };
  if (HasResidual(codec.encoding)) each([&](float& value, size_t i) { value += residual[i]; });

  EncodeCounts counts;
  const auto send = [&](const auto& block) {
    Warp::Once([&] { StoreAt(out, index, block); });
    if (IsMarked(block)) {
      counts.marked_blocks = 1;
      return;
    }
    ForEachInBlock<Warp>(totals.count, [&](unsigned row, unsigned lane, unsigned i) {
      residual[first + i] = totals.rows[row][lane] - ValueAt(codec, block, row, lane);
    });
  };
  if (codec.encoding == Encoding::kTwoBit) {
    send(QuantizeTwoBit(codec, totals, counts));
  } else if (codec.encoding == Encoding::kTwoBitAuto) {
    send(QuantizeTwoBitAuto(codec, totals));
  } else if (codec.encoding == Encoding::kFloat16) {
    each([&](float value, size_t i) { StoreAt(out, i, ToFloat16(value)); });
  } else if (codec.encoding == Encoding::kBFloat16) {
    each([&](float value, size_t i) { StoreAt(out, i, ToBFloat16(value)); });
  } else {
    each([&](float value, size_t i) { StoreAt(out, i, value); });
  }
  return counts;
}

// Encodes block `index` of `total` floats. The pointers are to the whole arrays.
template <typename Warp = HostWarp>
KVTRAIN_PORTABLE EncodeCounts EncodeBlock(const Codec& codec, size_t index, size_t total,
                                          const float* values, float* residual, void* out) {
  BlockValues<Warp> totals{ValuesInBlock(index, total)};
  totals.ForEach(index, [&](float& value, size_t i) { value = values[i]; });
  return EncodeValues(codec, index, totals, residual, out);
}

// Calls use(read), where read(row, lane, i) gives value i of block `index`.
template <typename Use>
KVTRAIN_PORTABLE void ReadBlock(const Codec& codec, const void* in, size_t index,
                                const DecodeOptions& options, const Use& use) {
  const size_t first = index * kBlockValues;
  const auto use_planes = [&](const auto& block) {
    const float marked = options.marked_as_zero ? 0 : NotANumber();
    use([&](unsigned row, unsigned lane, unsigned) {
      return IsMarked(block) ? marked : ValueAt(codec, block, row, lane);
    });
  };
  if (codec.encoding == Encoding::kTwoBit) {
    use_planes(LoadAt<TwoBitBlock>(in, index));
  } else if (codec.encoding == Encoding::kTwoBitAuto) {
    use_planes(LoadAt<TwoBitAutoBlock>(in, index));
  } else if (codec.encoding == Encoding::kFloat16) {
    use([&](unsigned, unsigned, unsigned i) { return ToFloat(LoadAt<Float16>(in, first + i)); });
  } else if (codec.encoding == Encoding::kBFloat16) {
    use([&](unsigned, unsigned, unsigned i) { return ToFloat(LoadAt<BFloat16>(in, first + i)); });
  } else {
    use([&](unsigned, unsigned, unsigned i) { return LoadAt<float>(in, first + i); });
  }
}

KVTRAIN_PORTABLE void StoreDecoded(float value, const DecodeOptions& options, float& out) {
  value *= static_cast<float>(options.scale);
  out = options.add ? out + value : value;
}

// Reads block `index` of `in` into `values`, unscaled.
template <typename Warp>
KVTRAIN_PORTABLE void DecodeValues(const Codec& codec, const void* in, size_t index,
                                   const DecodeOptions& options, BlockValues<Warp>& values) {
  ReadBlock(codec, in, index, options, [&](const auto& read) {
    ForEachInBlock<Warp>(values.count, [&](unsigned row, unsigned lane, unsigned i) {
      values.rows[row][lane] = read(row, lane, i);
    });
  });
}

}  // namespace kvtrain::plain
