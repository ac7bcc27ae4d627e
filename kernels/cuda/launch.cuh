#pragma once

#include "kernels/cuda/stream.cuh"
#include "kernels/ops/kernel.h"

namespace kvtrain::cuda {

void Launch(Stream& stream, const ops::Kernel& kernel);

// Fails the stream, naming its GPU, if this build has no code for it.
void CheckCodeForGpu(Stream& stream);

}  // namespace kvtrain::cuda
