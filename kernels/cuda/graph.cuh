#pragma once

#include <functional>
#include <memory>

#include "kernels/cuda/stream.cuh"
#include "kernels/ops/compute.h"

namespace kvtrain::cuda {

// `work` queues on `stream`, and `follower` is the stream that HandOver makes wait.
std::unique_ptr<Routine> RecordAsGraph(Stream& stream, Stream& follower,
                                       std::function<void()> work);

}  // namespace kvtrain::cuda
