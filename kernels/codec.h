// The encodings in which values are sent. docs/compression.md gives the layouts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/portable.h"

namespace kvtrain {

// The first four are uncompressed, and have the same numbers as their DTypes.
enum class Encoding : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kTwoBit,
  kTwoBitAuto,
  kTernaryRow
};

struct Codec {
  Encoding encoding = Encoding::kFloat32;
  // The two values that kTwoBit can send besides 0.
  float positive = 0;
  float negative = 0;
  // Seeds kTernaryRow's stochastic rounding.
  uint64_t seed = 0;
};

// The 2-bit codecs work on blocks, seen as rows of 32 values. A row is one word of a bit plane.
constexpr size_t kBlockValues = 256;
constexpr size_t kBlockLanes = 32;
constexpr size_t kBlockRows = kBlockValues / kBlockLanes;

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

// kTernaryRow encodes one row of a table, as a whole: see kernels/ternary_row.h.
constexpr size_t kTritsPerByte = 5;

KVTRAIN_PORTABLE bool HasResidual(Encoding encoding) {
  return encoding == Encoding::kTwoBit || encoding == Encoding::kTwoBitAuto;
}

// Blocks stand alone, so encoded values can be cut wherever `count` is a multiple of a block.
KVTRAIN_PORTABLE size_t EncodedBytes(Encoding encoding, size_t count) {
  switch (encoding) {
    case Encoding::kFloat32:
      return count * 4;
    case Encoding::kFloat64:
      return count * 8;
    case Encoding::kFloat16:
    case Encoding::kBFloat16:
      return count * 2;
    case Encoding::kTwoBit:
      return DivideRoundingUp(count, kBlockValues) * sizeof(TwoBitBlock);
    case Encoding::kTwoBitAuto:
      return DivideRoundingUp(count, kBlockValues) * sizeof(TwoBitAutoBlock);
    case Encoding::kTernaryRow:
      return sizeof(uint16_t) + DivideRoundingUp(count, kTritsPerByte);
  }
  return 0;
}

struct EncodeCounts {
  KVTRAIN_PORTABLE void operator+=(const EncodeCounts& other) {
    marked_blocks += other.marked_blocks;
    sent += other.sent;
    saturated += other.saturated;
  }

  uint64_t marked_blocks = 0;
  // kTwoBit only: how many values were sent as nonzero, and how many left a residual that still
  // passes a threshold.
  uint64_t sent = 0;
  uint64_t saturated = 0;
};

// Decoding gives `scale * value`, which replaces the output or is added to it.
struct DecodeOptions {
  bool add = false;
  double scale = 1;
  // A marked block decodes as NaN unless this is set.
  bool marked_as_zero = false;
};

}  // namespace kvtrain
