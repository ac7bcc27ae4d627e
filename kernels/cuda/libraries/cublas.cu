#include <cublas_v2.h>

#include <algorithm>

#include "kernels/cuda/cuda_compute.cuh"
#include "kernels/cuda/imports.cuh"

namespace kvtrain::cuda {
namespace {

// What cuBLAS recommends for Hopper. Without one of its own, it would allocate in every graph.
constexpr size_t kWorkspaceBytes = 32 << 20;

struct CublasImports : Imports {
  CublasImports() : Imports(NvidiaLibrary::kCublas) {}

  KVTRAIN_IMPORT(cublasCreate);
  KVTRAIN_IMPORT(cublasDestroy);
  KVTRAIN_IMPORT(cublasGetStatusString);
  KVTRAIN_IMPORT(cublasSetStream);
  KVTRAIN_IMPORT(cublasSetWorkspace);
  KVTRAIN_IMPORT(cublasSgemm);
};

const CublasImports& Cublas() {
  static const CublasImports& imports = *new CublasImports();
  return imports;
}

cublasOperation_t OperationOf(const Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

class CublasMultiplier final : public Multiplier {
 public:
  explicit CublasMultiplier(CudaDevice& device)
      : stream_(device.stream()), workspace_(device, kWorkspaceBytes) {
    stream_.Run([&](cudaStream_t stream) {
      if (!Check(Cublas().cublasCreate(&handle_), "cublasCreate")) return;
      // In this order, because setting the stream resets the workspace.
      Check(Cublas().cublasSetStream(handle_, stream), "cublasSetStream");
      Check(Cublas().cublasSetWorkspace(handle_, workspace_.data(), workspace_.size()),
            "cublasSetWorkspace");
    });
  }

  ~CublasMultiplier() override {
    if (handle_ == nullptr) return;
    stream_.Release([&] { Check(Cublas().cublasDestroy(handle_), "cublasDestroy"); });
  }

  // cuBLAS is column-major, so it sees every matrix transposed, and is asked for out' = b' a'.
  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    const auto size = [](size_t value) { return static_cast<int>(value); };
    // cuBLAS refuses a stride of 0, even for an empty matrix.
    const auto stride = [&](size_t columns) { return std::max(size(columns), 1); };
    const float one = 1;
    const float zero = 0;
    stream_.Run([&](cudaStream_t) {
      Check(Cublas().cublasSgemm(handle_, OperationOf(b), OperationOf(a), size(b.UsedColumns()),
                                 size(a.UsedRows()), size(a.UsedColumns()), &one, b.values,
                                 stride(b.columns), a.values, stride(a.columns), &zero, out,
                                 stride(b.UsedColumns())),
            "cublasSgemm");
    });
  }

 private:
  bool Check(cublasStatus_t result, const char* what) {
    if (result == CUBLAS_STATUS_SUCCESS) return true;
    stream_.Fail(std::string(what) + ": " + Cublas().cublasGetStatusString(result));
    return false;
  }

  Stream& stream_;
  const DeviceArray<char> workspace_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace

std::string ImportCublas() { return Cublas().error(); }

std::unique_ptr<Multiplier> Multiplier::Open(CudaDevice& device) {
  return std::make_unique<CublasMultiplier>(device);
}

}  // namespace kvtrain::cuda
