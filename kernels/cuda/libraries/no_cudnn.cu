#include "kernels/cuda/cuda_compute.cuh"
#include "kernels/cuda/imports.cuh"

namespace kvtrain::cuda {

std::string ImportCudnn() {
  return "this build of kvtrain has no cuDNN, which convolution, pooling and batch norm need; "
         "install cuDNN 9 with its headers, and build again";
}

std::unique_ptr<PrimitiveMaker> PrimitiveMaker::Open(CudaCompute& /*compute*/) { return nullptr; }

}  // namespace kvtrain::cuda
