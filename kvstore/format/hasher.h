#pragma once

#include <xxhash.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "kvstore/format/byte_sink.h"

namespace kvtrain {

// A hash as the 16 hexadecimal digits with which files store it.
inline std::string HexDigits(uint64_t hash) {
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

// Computes the 64-bit XXH3 hash of bytes that come in pieces.
class Hasher final : public ByteSink {
 public:
  Hasher() { XXH3_64bits_reset(state_.get()); }

  void Append(std::span<const std::byte> bytes) override {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  }
  // Returns the hash, and resets the hasher.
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
