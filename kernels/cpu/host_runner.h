#pragma once

#include "kernels/ops/kernel_runner.h"

namespace kvtrain::cpu {

// Runs kernels on the calling thread. It has no state.
KernelRunner& HostRunner();

}  // namespace kvtrain::cpu
