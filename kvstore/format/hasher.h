#pragma once

#include <xxhash.h>

#include <cstdint>
#include <memory>
#include <span>

#include "kvstore/format/tensor_stream.h"

namespace kvtrain {

// XXH3's 64 bits, of bytes that come in pieces.
class Hasher final : public ByteSink {
 public:
  Hasher() { XXH3_64bits_reset(state_.get()); }

  void Append(std::span<const std::byte> bytes) override {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  }
  // Starts anew.
  uint64_t TakeDigest() {
    const uint64_t digest = XXH3_64bits_digest(state_.get());
    XXH3_64bits_reset(state_.get());
    return digest;
  }

 private:
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                        XXH3_freeState};
};

}  // namespace kvtrain
