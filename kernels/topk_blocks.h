// topk, one block at a time. As in kernels/codec_blocks.h, this defines the bytes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/codec_blocks.h"

namespace kvtrain::plain {

// The bits of an entry, from the lowest: a 1, its lane, its sign and its level.
constexpr unsigned kEntryBits = 8;
constexpr unsigned kEntryNegative = 1U << 6;
constexpr unsigned kEntryHigh = 1U << 7;

constexpr unsigned kTopKRows = kTopKValues / kWarpLanes;
static_assert(kEntryBits * kTopKEntries + kBlockRows == 8 * kTopKEntryBytes,
              "a block's entries and the ends of its rows fill its bytes");

KVTRAIN_PORTABLE unsigned ValuesInTopKBlock(size_t index, size_t total) {
  const size_t left = total - index * kTopKValues;
  return static_cast<unsigned>(left < kTopKValues ? left : kTopKValues);
}

// How many values a block of `count` may send.
KVTRAIN_PORTABLE unsigned TopKQuota(unsigned count) {
  return static_cast<unsigned>(DivideRoundingUp(count, kBlockValues) * kTopKEntries);
}

// Values are compared by their magnitude, cut to a BFloat16. One for which that is 0 is never sent.
KVTRAIN_PORTABLE unsigned ShortMagnitude(float value) { return (BitsOf(value) >> 16) & 0x7fff; }

// The largest number of `bits` bits for which holds(number), or 0. It must hold for all below that.
template <typename Predicate>
KVTRAIN_PORTABLE unsigned LargestWhere(unsigned bits, const Predicate& holds) {
  unsigned found = 0;
  for (unsigned bit = 1U << (bits - 1); bit != 0; bit /= 2) {
    if (holds(found | bit)) found |= bit;
  }
  return found;
}

// A sent value is at the high level if its magnitude is above this.
KVTRAIN_PORTABLE float TopKSplit(float smallest, float largest) {
  return smallest / 2 + largest / 2;
}

KVTRAIN_PORTABLE float LevelOf(const TopKLevels& levels, bool negative, bool high) {
  const float level = ToFloat(BFloat16{high ? levels.high : levels.low});
  return negative ? -level : level;
}

KVTRAIN_PORTABLE bool IsMarked(const TopKLevels& levels) {
  return !IsFinite(ToFloat(BFloat16{levels.low})) || !IsFinite(ToFloat(BFloat16{levels.high}));
}

// Builds one block.
class TopKWriter {
 public:
  KVTRAIN_PORTABLE explicit TopKWriter(const TopKLevels& levels) : levels_(levels) {}

  // Positions must rise, and be no more than the block's quota.
  KVTRAIN_PORTABLE void Add(unsigned position, bool negative, bool high) {
    const unsigned entry = 1U | (position % kWarpLanes) << 1 | (negative ? kEntryNegative : 0) |
                           (high ? kEntryHigh : 0);
    const unsigned bit = kEntryBits * entries_++ + position / kWarpLanes;
    const uint64_t shifted = uint64_t{entry} << (bit % 32);
    words_[bit / 32] |= static_cast<uint32_t>(shifted);
    words_[bit / 32 + 1] |= static_cast<uint32_t>(shifted >> 32);
  }

  // Writes block `index` of `out`, which has `count` values.
  KVTRAIN_PORTABLE void Store(size_t index, unsigned count, void* out) const {
    char* block = static_cast<char*>(out) + EncodedBytes(Encoding::kTopK, index * kTopKValues);
    const bool marked = IsMarked(levels_);
    StoreAt(block, 0, marked ? MarkedBlock<TopKLevels>() : levels_);
    for (size_t i = 1; i < EncodedBytes(Encoding::kTopK, count) / sizeof(uint32_t); ++i) {
      StoreAt(block, i, marked ? ~uint32_t{0} : words_[i - 1]);
    }
  }

 private:
  TopKLevels levels_;
  unsigned entries_ = 0;
  // The last is only there so that Add needs no branch.
  uint32_t words_[kTopKValues / kBlockValues * kTopKEntryBytes / sizeof(uint32_t) + 1] = {};
};

// Goes through the entries of one block, whose rows never fall. Any bytes are safe to read, but a
// position may then be repeated, in which case the last entry holds, or lie beyond the block.
class TopKReader {
 public:
  // Block `index` of `in` has `count` values.
  KVTRAIN_PORTABLE TopKReader(const void* in, size_t index, unsigned count)
      : block_(static_cast<const uint8_t*>(in) +
               EncodedBytes(Encoding::kTopK, index * kTopKValues)),
        levels_(LoadAt<TopKLevels>(block_)),
        end_(static_cast<unsigned>(8 * EncodedBytes(Encoding::kTopK, count))) {
    Next();
  }

  KVTRAIN_PORTABLE bool marked() const { return IsMarked(levels_); }
  // At least kTopKRows once there are no more entries.
  KVTRAIN_PORTABLE unsigned row() const { return row_; }
  KVTRAIN_PORTABLE unsigned lane() const { return (entry_ >> 1) % kWarpLanes; }
  KVTRAIN_PORTABLE float value() const {
    return LevelOf(levels_, (entry_ & kEntryNegative) != 0, (entry_ & kEntryHigh) != 0);
  }

  KVTRAIN_PORTABLE void Next() {
    for (; bit_ + kEntryBits <= end_; ++bit_, ++row_) {
      entry_ = (block_[bit_ / 8] | unsigned{block_[(bit_ + 7) / 8]} << 8) >> (bit_ % 8);
      if ((entry_ & 1) != 0) {
        bit_ += kEntryBits;
        return;
      }
    }
    row_ = kTopKRows;
  }

 private:
  const uint8_t* block_;
  TopKLevels levels_;
  unsigned end_;
  unsigned bit_ = 8 * sizeof(TopKLevels);
  unsigned row_ = 0;
  unsigned entry_ = 0;
};

// A topk block's values, padded with zeros. The functions that it takes get a value and its
// position.
template <typename Warp>
struct TopKValues {
  template <typename Term>
  KVTRAIN_PORTABLE float Sum(const Term& term) const {
    return SumOf<Warp>(kTopKValues, [&](size_t i) { return At(i, term); });
  }

  template <typename Term>
  KVTRAIN_PORTABLE float Largest(const Term& term) const {
    return LargestOf<Warp>(kTopKValues, [&](size_t i) { return At(i, term); });
  }

  template <typename Predicate>
  KVTRAIN_PORTABLE unsigned Count(const Predicate& holds) const {
    return static_cast<unsigned>(
        Sum([&](float value, unsigned i) { return holds(value, i) ? 1.0F : 0.0F; }));
  }

  template <typename Predicate>
  KVTRAIN_PORTABLE uint32_t Vote(unsigned row, const Predicate& holds) const {
    return Warp::Vote([&](unsigned lane) { return At(row * kWarpLanes + lane, holds); });
  }

  template <typename Function>
  KVTRAIN_PORTABLE auto At(size_t i, const Function& function) const {
    return function(rows[i / kWarpLanes][i % kWarpLanes], static_cast<unsigned>(i));
  }

  typename Warp::template PerLane<float> rows[kTopKRows] = {};
};

// Encodes topk block `index` of `total` values, of which read(i) gives number i. The pointers are
// to the whole arrays.
template <typename Warp, typename Read>
KVTRAIN_PORTABLE EncodeCounts EncodeTopKBlock(size_t index, size_t total, const Read& read,
                                              float* residual, void* out) {
  const size_t first = index * kTopKValues;
  const unsigned count = ValuesInTopKBlock(index, total);
  TopKValues<Warp> totals;
  Warp::ForEach(count, [&](size_t i) {
    totals.rows[i / kWarpLanes][i % kWarpLanes] = read(first + i) + residual[first + i];
  });

  // No two values have the same rank: of equal magnitudes, the earlier is higher.
  constexpr unsigned kPositionBits = 11;
  static_assert(kTopKValues == 1U << kPositionBits);
  const auto rank = [](float value, unsigned i) {
    return (ShortMagnitude(value) << kPositionBits) + ((1U << kPositionBits) - 1 - i);
  };
  const unsigned last_rank = LargestWhere(15 + kPositionBits, [&](unsigned least) {
    return totals.Count([&](float value, unsigned i) { return rank(value, i) >= least; }) >=
           TopKQuota(count);
  });
  const auto is_sent = [&](float value, unsigned i) {
    return ShortMagnitude(value) != 0 && rank(value, i) >= last_rank;
  };
  const auto extreme = [&](float sign) {
    return sign * totals.Largest([&](float value, unsigned i) {
      return is_sent(value, i) ? sign * fabsf(value) : -INFINITY;
    });
  };
  const float split = TopKSplit(extreme(-1), extreme(1));
  const auto is_high = [&](float value, unsigned) { return fabsf(value) > split; };
  const auto level = [&](bool high) {
    const auto has = [&](float value, unsigned i) {
      return is_sent(value, i) && is_high(value, i) == high;
    };
    return MeanLevel(
        totals.Sum([&](float value, unsigned i) { return has(value, i) ? fabsf(value) : 0; }),
        totals.Count(has));
  };
  // A NaN or an infinity outranks every number, and so reaches a level.
  const TopKLevels levels{level(false), level(true)};

  TopKWriter writer(levels);
  for (unsigned row = 0; row < kTopKRows; ++row) {
    const uint32_t negative = totals.Vote(row, [](float value, unsigned) { return value < 0; });
    const uint32_t high = totals.Vote(row, is_high);
    for (uint32_t sent = totals.Vote(row, is_sent); sent != 0; sent &= sent - 1) {
      const unsigned lane = CountBits(~sent & (sent - 1));
      writer.Add(row * kWarpLanes + lane, TestBit(negative, lane), TestBit(high, lane));
    }
  }
  Warp::Once([&] { writer.Store(index, count, out); });

  EncodeCounts counts;
  counts.marked_blocks = IsMarked(levels) ? 1 : 0;
  if (IsMarked(levels)) return counts;
  Warp::ForEach(count, [&](size_t position) {
    residual[first + position] = totals.At(position, [&](float value, unsigned i) {
      return is_sent(value, i) ? value - LevelOf(levels, value < 0, is_high(value, i)) : value;
    });
  });
  return counts;
}

// As DecodeValues, for an array of `total` values. `index` counts blocks of kBlockValues, and
// `values` must be zeros.
template <typename Warp>
KVTRAIN_PORTABLE void DecodeTopKValues(const void* in, size_t index, size_t total,
                                       const DecodeOptions& options, BlockValues<Warp>& values) {
  const size_t block = index * kBlockValues / kTopKValues;
  TopKReader reader(in, block, ValuesInTopKBlock(block, total));
  if (reader.marked()) {
    const float marked = options.marked_as_zero ? 0 : NotANumber();
    return values.ForEach(index, [&](float& value, size_t) { value = marked; });
  }
  const auto first_row = static_cast<unsigned>(index * kBlockRows % kTopKRows);
  while (reader.row() < first_row) reader.Next();
  for (unsigned row = 0; row < kBlockRows; ++row) {
    for (; reader.row() == first_row + row; reader.Next()) {
      Warp::EachLane([&](unsigned lane) {
        if (lane == reader.lane()) values.rows[row][lane] = reader.value();
      });
    }
  }
}

}  // namespace kvtrain::plain
