#pragma once

#include <functional>
#include <memory>

#include "kernels/cuda/stream.cuh"
#include "kernels/ops/compute.h"

namespace kvtrain::cuda {

// `work` queues on `stream`, and `follower` is the stream that ReleaseToStore makes wait.
std::unique_ptr<Graph> CaptureGraph(Stream& stream, Stream& follower, std::function<void()> work);

}  // namespace kvtrain::cuda
