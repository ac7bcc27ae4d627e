#include "kernels/cuda/cuda_compute.cuh"

namespace kvtrain::cuda {

std::unique_ptr<ComputeGroup> JoinWithNccl(ComputeGroup::Members /*members*/, std::string& error) {
  error = "this build of kvtrain has no NCCL; install it and build again";
  return nullptr;
}

}  // namespace kvtrain::cuda
