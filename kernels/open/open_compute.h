// Opens a device by its name. A GPU that cannot be used is an error: there is no fallback to the
// CPU. `threads` is for the CPU's libraries.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/compute.h"

namespace kvtrain {

// The GPU that "cuda" means, of a host's `gpus`: its workers take them in turn. `local_rank` is the
// value of LOCAL_RANK, or null.
absl::StatusOr<int> GpuOfWorker(const char* local_rank, int gpus);

// Opens "cpu", "cuda" or "cuda:N".
absl::StatusOr<std::unique_ptr<Compute>> OpenCompute(const std::string& name, int threads);

// Also opens "cuda:N,M,...". With `force_nccl`, even a single GPU goes through NCCL.
absl::StatusOr<std::unique_ptr<ComputeGroup>> OpenComputeGroup(const std::string& name, int threads,
                                                               bool force_nccl = false);

}  // namespace kvtrain
