#include "kernels/cuda/cuda_compute.cuh"

#include "kernels/cuda/graph.cuh"
#include "kernels/cuda/launch.cuh"

namespace kvtrain::cuda {
namespace {

// What cuBLAS recommends for Hopper. Without one of its own, it would allocate in every graph.
constexpr size_t kBlasWorkspaceBytes = 32 << 20;

cublasOperation_t OperationOf(const Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

CudaCompute::CudaCompute(int ordinal)
    : device_(ordinal), store_device_(ordinal), blas_workspace_(device_, kBlasWorkspaceBytes) {
  stream().Run([&](cudaStream_t handle) {
    if (!Check(cublasCreate(&blas_), "cublasCreate")) return;
    // In this order, because setting the stream resets the workspace.
    Check(cublasSetStream(blas_, handle), "cublasSetStream");
    Check(cublasSetWorkspace(blas_, blas_workspace_.data(), blas_workspace_.size()),
          "cublasSetWorkspace");
  });
}

CudaCompute::~CudaCompute() {
  if (blas_ != nullptr) stream().Release([&] { Check(cublasDestroy(blas_), "cublasDestroy"); });
}

void CudaCompute::Run(const ops::Kernel& kernel) { Launch(stream(), kernel); }

// cuBLAS is column-major, so it sees every matrix transposed, and is asked for out' = b' a'.
void CudaCompute::Multiply(const Matrix& a, const Matrix& b, float* out) {
  const auto size = [](size_t value) { return static_cast<int>(value); };
  const float one = 1;
  const float zero = 0;
  stream().Run([&](cudaStream_t) {
    Check(cublasSgemm(blas_, OperationOf(b), OperationOf(a), size(b.UsedColumns()),
                      size(a.UsedRows()), size(a.UsedColumns()), &one, b.values, size(b.columns),
                      a.values, size(a.columns), &zero, out, size(b.UsedColumns())),
          "cublasSgemm");
  });
}

std::unique_ptr<Primitive> CudaCompute::Prepare(const PrimitiveSpec& spec, const Shape& input,
                                                size_t batch) {
  // cuDNN takes long to start, and most models do without it.
  std::call_once(primitives_opened_, [&] { primitives_ = PrimitiveMaker::Open(*this); });
  return primitives_->Prepare(spec, input, batch);
}

std::unique_ptr<Graph> CudaCompute::Capture(std::function<void()> work) {
  return CaptureGraph(stream(), store_device_.stream(), std::move(work));
}

bool CudaCompute::Check(cublasStatus_t result, const char* what) {
  if (result == CUBLAS_STATUS_SUCCESS) return true;
  stream().Fail(std::string(what) + ": " + cublasGetStatusString(result));
  return false;
}

}  // namespace kvtrain::cuda
