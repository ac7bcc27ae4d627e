// Whole arrays through the plain loops, which define the codecs' bytes.
#pragma once

#include <cstddef>

#include "kernels/codec_blocks.h"
#include "kernels/topk_blocks.h"

namespace kvtrain {

inline EncodeCounts PlainEncode(const Codec& codec, const float* values, size_t count,
                                float* residual, void* out) {
  const auto read = [&](size_t i) { return values[i]; };
  EncodeCounts counts;
  for (size_t block = 0; block * BlockValuesOf(codec.encoding) < count; ++block) {
    counts += codec.encoding == Encoding::kTopK
                  ? plain::EncodeTopKBlock<HostWarp>(block, count, read, residual, out)
                  : plain::EncodeBlock(codec, block, count, values, residual, out);
  }
  return counts;
}

inline void PlainDecode(const Codec& codec, const void* in, size_t count,
                        const DecodeOptions& options, float* out) {
  for (size_t block = 0; block * kBlockValues < count; ++block) {
    plain::BlockValues<HostWarp> values{plain::ValuesInBlock(block, count)};
    if (codec.encoding == Encoding::kTopK) {
      plain::DecodeTopKValues(in, block, count, options, values);
    } else {
      plain::DecodeValues(codec, in, block, options, values);
    }
    values.ForEach(block,
                   [&](float value, size_t i) { plain::StoreDecoded(value, options, out[i]); });
  }
}

}  // namespace kvtrain
