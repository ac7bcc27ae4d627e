#include "kernels/cuda/cuda_compute.cuh"
#include "kernels/cuda/imports.cuh"

namespace kvtrain::cuda {

std::string ImportNccl() {
  return "this build of kvtrain has no NCCL, which several GPUs in one worker need; "
         "install it with its headers, and build again";
}

std::unique_ptr<ComputeGroup> JoinWithNccl(ComputeGroup::Members /*members*/, std::string& error) {
  error = ImportNccl();
  return nullptr;
}

}  // namespace kvtrain::cuda
