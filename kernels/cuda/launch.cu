#include "kernels/cuda/launch.cuh"

#include <climits>

namespace kvtrain::cuda {
namespace {

constexpr unsigned kWarpsPerBlock = 8;
constexpr unsigned kAllLanes = 0xffffffff;

// HostWarp says what these do.
struct GpuWarp {
  template <typename T>
  struct PerLane {
    __device__ T& operator[](size_t /*lane*/) { return value; }
    __device__ const T& operator[](size_t /*lane*/) const { return value; }
    T value;
  };

  static __device__ unsigned Lane() { return threadIdx.x % kWarpLanes; }

  template <typename Body>
  static __device__ void EachLane(const Body& body) {
    body(Lane());
  }

  template <typename Body>
  static __device__ void ForEach(size_t count, const Body& body) {
    for (size_t i = Lane(); i < count; i += kWarpLanes) body(i);
  }

  template <typename Body>
  static __device__ void Once(const Body& body) {
    if (Lane() == 0) body();
  }

  template <typename Predicate>
  static __device__ uint32_t Vote(const Predicate& holds) {
    return __ballot_sync(kAllLanes, holds(Lane()));
  }

  template <typename Term, typename Combine>
  static __device__ float Reduce(size_t count, float start, const Term& term,
                                 const Combine& combine) {
    float value = start;
    ForEach(count, [&](size_t i) { value = combine(value, term(i)); });
    for (unsigned width = kWarpLanes / 2; width > 0; width /= 2) {
      value = combine(value, __shfl_down_sync(kAllLanes, value, width));
    }
    return __shfl_sync(kAllLanes, value, 0);
  }

  static __device__ void AtomicAdd(uint64_t* total, uint64_t amount) {
    atomicAdd(reinterpret_cast<unsigned long long*>(total), amount);
  }
  static __device__ void AtomicMin(uint64_t* minimum, uint64_t value) {
    atomicMin(reinterpret_cast<unsigned long long*>(minimum), value);
  }
};

template <typename Kernel>
__global__ void RunItems(const Kernel kernel, size_t items) {
  const size_t item = size_t{blockIdx.x} * kWarpsPerBlock + threadIdx.x / kWarpLanes;
  if (item < items) kernel.template Run<GpuWarp>(item);
}

template <typename Kernel>
void LaunchItems(Stream& stream, const Kernel& kernel) {
  const size_t items = kernel.Items();
  const size_t blocks = DivideRoundingUp(items, kWarpsPerBlock);
  if (blocks == 0) return;
  if (blocks > INT_MAX) return stream.Fail(std::to_string(items) + " items exceed one launch");
  stream.Run([&](cudaStream_t handle) {
    RunItems<<<static_cast<unsigned>(blocks), kWarpsPerBlock * kWarpLanes, 0, handle>>>(kernel,
                                                                                        items);
    stream.Check(cudaGetLastError(), "launching a kernel");
  });
}

}  // namespace

void Launch(Stream& stream, const ops::Kernel& kernel) {
  std::visit([&](const auto& one) { LaunchItems(stream, one); }, kernel);
}

void CheckCodeForGpu(Stream& stream) {
  stream.Run([&](cudaStream_t) {
    cudaDeviceProp gpu{};
    if (!stream.Check(cudaGetDeviceProperties(&gpu, stream.ordinal()), "cudaGetDeviceProperties")) {
      return;
    }
    const std::string architecture = std::to_string(gpu.major * 10 + gpu.minor);
    const std::string what = "loading kvtrain's code for the " + std::string(gpu.name) +
                             ", which needs " + architecture + " in CMAKE_CUDA_ARCHITECTURES";
    cudaFuncAttributes attributes{};
    stream.Check(cudaFuncGetAttributes(&attributes, RunItems<ops::Fill>), what.c_str());
  });
}

}  // namespace kvtrain::cuda
