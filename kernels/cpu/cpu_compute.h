#pragma once

#include <memory>

#include "kernels/ops/compute.h"

namespace kvtrain::cpu {

// Computes with OpenBLAS and oneDNN, whose results depend on `threads`.
std::unique_ptr<Compute> MakeCompute(int threads);

}  // namespace kvtrain::cpu
