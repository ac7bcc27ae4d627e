// The codecs as kernels, from a device's memory to the same.
#pragma once

#include "kernels/codec_blocks.h"

namespace kvtrain::ops {

struct Encode {
  // The length of `counts`. Blocks add to different elements, so that their atomic additions seldom
  // contend.
  static constexpr size_t kCounts = 128;

  size_t Items() const { return DivideRoundingUp(count, kBlockValues); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t block) const {
    const EncodeCounts found = plain::EncodeBlock<Warp>(codec, block, count, values, residual, out);
    Warp::Once([&] {
      EncodeCounts& total = counts[block % kCounts];
      if (found.marked_blocks != 0) Warp::AtomicAdd(&total.marked_blocks, found.marked_blocks);
      if (found.sent != 0) Warp::AtomicAdd(&total.sent, found.sent);
      if (found.saturated != 0) Warp::AtomicAdd(&total.saturated, found.saturated);
    });
  }

  // Sums a host's copy of `counts`.
  static void AddUp(const EncodeCounts* counts, EncodeCounts& total) {
    for (size_t i = 0; i < kCounts; ++i) {
      total.marked_blocks += counts[i].marked_blocks;
      total.sent += counts[i].sent;
      total.saturated += counts[i].saturated;
    }
  }

  Codec codec;
  const float* values;
  size_t count;
  float* residual;
  void* out;
  EncodeCounts* counts;
};

struct Decode {
  size_t Items() const { return DivideRoundingUp(count, kBlockValues); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t block) const {
    plain::DecodeBlock<Warp>(codec, block, count, in, options, out);
  }

  Codec codec;
  const void* in;
  size_t count;
  DecodeOptions options;
  float* out;
};

}  // namespace kvtrain::ops
