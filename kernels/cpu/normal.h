#pragma once

#include <cstddef>

#include "kernels/random.h"

namespace kvtrain::cpu {

// Writes `count` floats, at any alignment, that are those of as many calls to random.Normal, apart
// from a last bit in fewer than one of a million. Every instruction set and C library gives the
// same bits.
void DrawNormal(Random random, double deviation, size_t count, void* out);

}  // namespace kvtrain::cpu
