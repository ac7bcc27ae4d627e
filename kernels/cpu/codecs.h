// Codecs and sums on the CPU. Every instruction set gives the bits of kernels/codec_blocks.h.
//
// Unencoded values are doubles for Encoding::kFloat64 and floats for all others. Encoded bytes
// may have any alignment.
#pragma once

#include <cstddef>

#include "kernels/codec.h"

namespace kvtrain::cpu {

// Writes EncodedBytes(codec.encoding, count) bytes. A codec with a residual encodes
// `residual + values` and leaves there what it did not send; the others ignore `residual`.
EncodeCounts Encode(const Codec& codec, const void* values, size_t count, float* residual,
                    void* out);

// With `options.add`, this is also how values are summed.
void Decode(const Codec& codec, const void* in, size_t count, const DecodeOptions& options,
            void* out);

// Error feedback makes a pushed gradient arrive a fraction of a step late, which sets Adam
// oscillating. Levels that are this much too large keep the view about as far ahead of the weights,
// so the gradient is taken as much earlier. From 2 on, the view would not converge.
constexpr float kLookaheadGain = 1.5;

// Encodes `exact - view` as kTwoBitAuto or kTopK, and adds the decoded values to `view`. For an
// adaptive optimizer, kTwoBitAuto's levels are the means times kLookaheadGain.
void EncodeDifference(const Codec& codec, const float* exact, size_t count, float* view, void* out);

// A memcpy for memory that will not be read again while the cache could still hold it. It does not
// first fetch what it overwrites, which halves its traffic.
void CopyPastCache(const void* from, size_t bytes, void* out);

// The name of the instruction set in use, such as "AVX2".
const char* InstructionSet();

}  // namespace kvtrain::cpu
