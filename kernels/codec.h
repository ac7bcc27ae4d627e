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
  kTernaryRow,
  kTopK
};

struct Codec {
  Encoding encoding = Encoding::kFloat32;
  // The two values that kTwoBit can send besides 0.
  float positive = 0;
  float negative = 0;
  // Seeds kTernaryRow's stochastic rounding.
  uint64_t seed = 0;
  // For kTwoBitAuto's encoder: the values may go to an optimizer that divides each by its own
  // running size, as Adam does.
  bool for_adaptive_optimizer = false;
};

// The 2-bit codecs work on blocks, seen as rows of 32 values. A row is one word of a bit plane.
constexpr size_t kBlockValues = 256;
constexpr size_t kBlockLanes = 32;
constexpr size_t kBlockRows = kBlockValues / kBlockLanes;
// kernels/codec_blocks.h has their layouts.
constexpr size_t kTwoBitBlockBytes = 64;
constexpr size_t kTwoBitAutoBlockBytes = 68;

// kTernaryRow encodes one row of a table, as a whole: see kernels/ternary_row.h.
constexpr size_t kTritsPerByte = 5;

// kTopK sends the largest values of longer blocks: see kernels/topk_blocks.h. A block has its
// levels, and room for kTopKEntries in kTopKEntryBytes for each kBlockValues that it has begun.
constexpr size_t kTopKValues = 8 * kBlockValues;
constexpr size_t kTopKEntries = 11;
constexpr size_t kTopKEntryBytes = 12;

// Both are BFloat16. A marked block's are not finite.
struct TopKLevels {
  uint16_t low;
  uint16_t high;
};

// Whether a server's replies to synchronous rounds have this encoding too, with error feedback.
KVTRAIN_PORTABLE bool CompressesReplies(Encoding encoding) {
  return encoding == Encoding::kTwoBitAuto || encoding == Encoding::kTopK;
}

KVTRAIN_PORTABLE bool HasResidual(Encoding encoding) {
  return encoding == Encoding::kTwoBit || CompressesReplies(encoding);
}

// Blocks stand alone, so encoded values can be cut at any multiple of this many.
KVTRAIN_PORTABLE size_t BlockValuesOf(Encoding encoding) {
  return encoding == Encoding::kTopK ? kTopKValues : kBlockValues;
}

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
      return DivideRoundingUp(count, kBlockValues) * kTwoBitBlockBytes;
    case Encoding::kTwoBitAuto:
      return DivideRoundingUp(count, kBlockValues) * kTwoBitAutoBlockBytes;
    case Encoding::kTernaryRow:
      return sizeof(uint16_t) + DivideRoundingUp(count, kTritsPerByte);
    case Encoding::kTopK:
      return DivideRoundingUp(count, kTopKValues) * sizeof(TopKLevels) +
             DivideRoundingUp(count, kBlockValues) * kTopKEntryBytes;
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
