// The calls by which nvcc's code registers and launches kernels, and cuBLAS's matrix product.
#include <cublas_v2.h>
#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <span>
#include <tuple>
#include <typeinfo>
#include <utility>

#include "kernels/cpu/run_kernel.h"
#include "tests/cuda/gpus.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace kvtrain::stand_in {
namespace {

using Accesses = std::vector<Access>;

// Kernels' names, by the host's functions that launch them.
std::map<const void*, std::string>& Names() {
  static auto& names = *new std::map<const void*, std::string>();
  return names;
}

thread_local std::tuple<dim3, dim3, size_t, cudaStream_t> configuration;

std::string Demangled(const char* name) {
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

void AddValues(const StridedValues& values, Access::Kind kind, Accesses& accesses) {
  if (values.count == 0) return;
  for (const size_t i : {size_t{0}, values.count - 1}) {
    accesses.push_back({values.At(i), EncodedBytes(values.type, 1), kind});
  }
}

// The jobs, unless their table is no longer there.
template <typename Kernel>
auto JobsOf(const Kernel& kernel, Accesses& accesses) {
  const std::span jobs(kernel.jobs, kernel.count);
  accesses.push_back({jobs.data(), jobs.size_bytes(), Access::kRead});
  return Gpus::Get().Find(jobs.data(), jobs.size_bytes()) ? jobs : jobs.first(0);
}

Accesses AccessesOf(const ops::Encode& kernel) {
  Accesses accesses = {{kernel.totals, kernel.count * sizeof(*kernel.totals), Access::kWrite}};
  for (const auto& [codec, values, residual, out, first] : JobsOf(kernel, accesses)) {
    AddValues(values, Access::kRead, accesses);
    if (residual) accesses.push_back({residual, values.count * sizeof(float), Access::kWrite});
    if (out) accesses.push_back({out, EncodedBytes(codec.encoding, values.count), Access::kWrite});
  }
  return accesses;
}

Accesses AccessesOf(const ops::Decode& kernel) {
  Accesses accesses;
  for (const auto& [codec, in, values, view, options, first] : JobsOf(kernel, accesses)) {
    AddValues(values, Access::kWrite, accesses);
    if (view) accesses.push_back({view, values.count * sizeof(float), Access::kWrite});
    if (in) accesses.push_back({in, EncodedBytes(codec.encoding, values.count), Access::kRead});
  }
  return accesses;
}

// Any other kernel uses the allocations that its fields point into.
template <typename Kernel>
Accesses AccessesOf(const Kernel& kernel) {
  Accesses accesses;
  for (size_t i = 0; i < sizeof(kernel) / sizeof(void*); ++i) {
    const auto* field = LoadAt<const void*>(&kernel, i);
    if (Gpus::Get().Find(field, 1)) accesses.push_back({field, 1, Access::kEither});
  }
  return accesses;
}

// The CPU form of the kernel of this name, with the arguments of RunItems in launch.cu.
template <size_t kIndex = 0>
std::optional<Work> WorkOf(const std::string& name, void** arguments, size_t threads) {
  if constexpr (kIndex == std::variant_size_v<ops::Kernel>) {
    return std::nullopt;
  } else {
    using Kernel = std::variant_alternative_t<kIndex, ops::Kernel>;
    static const std::string own = Demangled(typeid(Kernel).name());
    if (name.find("RunItems<" + own + (own.back() == '>' ? " >" : ">")) == std::string::npos) {
      return WorkOf<kIndex + 1>(name, arguments, threads);
    }
    const Kernel kernel = *static_cast<const Kernel*>(arguments[0]);
    if (threads < kernel.Items() * kWarpLanes) Gpus::Get().Fault(own + " has too few threads");
    return Work{own, [=] { return AccessesOf(kernel); }, [=] { cpu::RunKernel(kernel); }};
  }
}

cudaError_t Launch(cudaStream_t stream, const std::string& name, std::optional<Work> work) {
  Gpus& gpus = Gpus::Get();
  if (!work) gpus.Fault(name + " has no CPU form");
  if (!work || std::exchange(gpus.fails_next_launch, false)) {
    return Gpus::last_error = cudaErrorLaunchFailure;
  }
  Queue& queue = gpus.CurrentQueue(stream, work->name);
  if (!queue.capture) ++gpus.counts[queue.gpu].launches;
  gpus.Enqueue(queue, *std::move(work));
  return cudaSuccess;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
void __cudaRegisterVar(void** /*handle*/, ...) {}

void __cudaRegisterFunction(void** /*handle*/, const char* function, char* /*on_gpu*/,
                            const char* name, ...) {
  Names()[function] = Demangled(name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configuration = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  std::tie(*grid, *block, *shared, *static_cast<cudaStream_t*>(stream)) = configuration;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* function) {
  return Names().contains(function) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

// CUDA 12 launches through the first, and CUDA 13 through the other two.
cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t /*shared*/, cudaStream_t stream) {
  const std::lock_guard lock(Gpus::Get().mutex);
  const std::string& name = Names().at(function);
  return Launch(stream, name, WorkOf(name, arguments, size_t{grid.x} * block.x));
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

}  // extern "C"
}  // namespace kvtrain::stand_in

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* /*memory*/, size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}

// c = a b, of m rows and n columns, in column-major order.
cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                           int m, int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  using kvtrain::stand_in::Access;
  if (*alpha != 1 || *beta != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto accesses = [=] {
    return std::vector<Access>{{a, sizeof(float) * m * k, Access::kRead},
                               {b, sizeof(float) * k * n, Access::kRead},
                               {c, sizeof(float) * m * n, Access::kWrite}};
  };
  const auto multiply = [=] {
    for (int i = 0; i < m * n; ++i) {
      const int row = i % m;
      const int column = i / m;
      float sum = 0;
      for (int j = 0; j < k; ++j) {
        sum += a[on_a == CUBLAS_OP_N ? j * lda + row : row * lda + j] *
               b[on_b == CUBLAS_OP_N ? column * ldb + j : j * ldb + column];
      }
      c[column * ldc + row] = sum;
    }
  };
  const std::lock_guard lock(kvtrain::stand_in::Gpus::Get().mutex);
  const cudaError_t result =
      kvtrain::stand_in::Launch(handle->stream, "", {{"cublasSgemm", accesses, multiply}});
  return result == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
