#pragma once

#include <memory>

#include "kernels/ops/compute.h"

namespace kvtrain {

// Stands in for `count` GPUs, to show that their callers keep a GPU's rules. The arithmetic is the
// CPU's, but
// - its memory crashes whoever touches it from outside;
// - it has two streams, and puts off all work until something waits for it;
// - it replays a routine's recorded calls, without the code that made them.
std::unique_ptr<ComputeGroup> MakeDistantGroup(size_t count);

}  // namespace kvtrain
