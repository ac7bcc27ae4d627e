#pragma once

#include <cstdint>
#include <random>

namespace kvtrain {

// Never 0, so that 0 can stand for none.
inline uint64_t RandomId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

}  // namespace kvtrain
