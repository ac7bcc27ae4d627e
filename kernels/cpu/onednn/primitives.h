#pragma once

#include <memory>

#include "kernels/ops/primitive.h"

namespace kvtrain::cpu {

// OpenMP keeps a thread count for each calling thread, and both oneDNN and OpenBLAS follow it.
void UseThreads(int threads);
int ThreadsInUse();

// Like the host's allocator, oneDNN throws if it runs out of memory.
std::unique_ptr<Primitive> PrepareWithOneDnn(const PrimitiveSpec& spec, const Shape& input,
                                             size_t batch, int threads);

}  // namespace kvtrain::cpu
