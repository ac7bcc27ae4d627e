#pragma once

#include <cstdint>

namespace kvtrain {

// Cuts a hash to the 48 bits that two floats of the ReadLedger hold exactly.
constexpr uint64_t ShortHash(uint64_t hash) { return hash & ((uint64_t{1} << 48) - 1); }

// Some first examples of a file.
struct Prefix {
  bool operator==(const Prefix&) const = default;

  uint64_t examples = 0;
  // The ShortHash of their text, and that of all but the last, whose line a writer may yet extend.
  uint64_t digest = 0;
  uint64_t digest_before_last = 0;
};

}  // namespace kvtrain
