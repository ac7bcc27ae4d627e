// The names of the kinds of gradient compression, for flags, Python, messages and saved settings.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "kernels/codec.h"
#include "kvstore/options.h"

namespace kvtrain {

struct NamedCompression {
  const char* name;
  // The codec of a dense fp32 key, with the default thresholds.
  Codec codec;
};

// Indexed by Compression::Type.
inline constexpr std::array<NamedCompression, 6> kCompressions = {{
    {"none", {Encoding::kFloat32}},
    {"2bit", {Encoding::kTwoBit, 0.5, -0.5}},
    {"2bit-auto", {Encoding::kTwoBitAuto}},
    {"bf16", {Encoding::kBFloat16}},
    {"fp16", {Encoding::kFloat16}},
    {"topk", {Encoding::kTopK}},
}};

inline const char* CompressionName(Compression::Type type) {
  return kCompressions.at(static_cast<size_t>(type)).name;
}

// All the names, as in "a, b or c".
std::string ListCompressionNames();

}  // namespace kvtrain
