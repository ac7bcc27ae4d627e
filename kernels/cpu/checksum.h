#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/codec.h"

namespace kvtrain::cpu {

// As Device::Checksum, for `count` values of an uncompressed encoding, at any alignment.
uint64_t Checksum(Encoding type, const void* values, size_t count);

}  // namespace kvtrain::cpu
