#pragma once

#include "kernels/ops/kernel.h"

namespace kvtrain::cpu {

// Runs a kernel on this thread, with the best instruction set that the processor has.
void RunKernel(const ops::Kernel& kernel);

}  // namespace kvtrain::cpu
