#include "kernels/cuda/stream.cuh"

#include <dlfcn.h>

namespace kvtrain::cuda {
namespace {

// Linking to the driver would keep this library from loading, and so from saying what is wrong,
// on a host without one.
template <typename Function>
Function* FromDriver(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return driver == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(driver, name));
}

std::string MiB(size_t bytes) { return std::to_string(bytes >> 20) + " MiB"; }

}  // namespace

// Both calls fail only before the driver has started or after it has shut down, when no thread has
// a context to keep.
ContextGuard::ContextGuard() {
  static const auto get = FromDriver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  if (get == nullptr || get(&previous_) != CUDA_SUCCESS) previous_ = nullptr;
}

ContextGuard::~ContextGuard() {
  static const auto set = FromDriver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set != nullptr) set(previous_);
}

Stream::Stream(int ordinal) : ordinal_(ordinal) {
  int count = 0;
  if (!Check(cudaGetDeviceCount(&count), "looking for a GPU")) return;
  if (ordinal < 0 || ordinal >= count) {
    Fail("this host has " + std::to_string(count) + (count == 1 ? " GPU" : " GPUs"));
    return;
  }
  const ContextGuard guard;
  if (Check(cudaSetDevice(ordinal), "cudaSetDevice")) {
    Check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "cudaStreamCreate");
  }
}

Stream::~Stream() {
  Release([&] { Check(cudaStreamDestroy(handle_), "cudaStreamDestroy"); });
}

void* Stream::Allocate(size_t bytes) {
  void* memory = nullptr;
  if (!Error().empty()) return memory;
  Release([&] {
    const cudaError_t result = cudaMalloc(&memory, bytes);
    size_t free = 0;
    size_t total = 0;
    if (result == cudaErrorMemoryAllocation &&
        Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo")) {
      Fail("GPU " + std::to_string(ordinal_) + " is out of memory: " + std::to_string(bytes) +
           " bytes (" + MiB(bytes) + ") are wanted, and " + MiB(free) + " of " + MiB(total) +
           " are free");
    }
    if (!Check(result, "cudaMalloc")) memory = nullptr;
  });
  return memory;
}

void Stream::QueueCopy(const void* from, size_t bytes, void* to, cudaStream_t stream) {
  Run([&](cudaStream_t) {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  });
}

bool Stream::Check(cudaError_t result, const char* what) {
  if (result == cudaSuccess) return true;
  Fail(std::string(what) + ": " + cudaGetErrorString(result));
  // Or the thread's next launch, on any stream, would be blamed for it.
  cudaGetLastError();
  return false;
}

void Stream::Fail(const std::string& error) {
  const std::lock_guard<std::recursive_mutex> lock(mutex_);
  if (error_.empty()) error_ = error;
}

std::string Stream::Error() {
  const std::lock_guard<std::recursive_mutex> lock(mutex_);
  return error_;
}

Event::Event(Stream& stream, Waiting waiting) : stream_(stream) {
  const unsigned flags =
      cudaEventDisableTiming | (waiting == Waiting::kSleeps ? cudaEventBlockingSync : 0);
  stream_.Run([&](cudaStream_t) {
    stream_.Check(cudaEventCreateWithFlags(&handle_, flags), "cudaEventCreate");
  });
}

Event::~Event() {
  if (handle_ == nullptr) return;
  stream_.Release([&] { stream_.Check(cudaEventDestroy(handle_), "cudaEventDestroy"); });
}

void Event::Record(cudaStream_t on) {
  stream_.Run(
      [&](cudaStream_t) { stream_.Check(cudaEventRecord(handle_, on), "cudaEventRecord"); });
}

void Event::Order(cudaStream_t leader, cudaStream_t follower) {
  stream_.Run([&](cudaStream_t) {
    Record(leader);
    stream_.Check(cudaStreamWaitEvent(follower, handle_), "cudaStreamWaitEvent");
  });
}

bool Event::HasHappened() {
  bool happened = false;
  if (handle_ == nullptr) return happened;
  stream_.Release([&] {
    const cudaError_t result = cudaEventQuery(handle_);
    if (result == cudaErrorNotReady) {
      cudaGetLastError();
    } else {
      happened = stream_.Check(result, "cudaEventQuery");
    }
  });
  return happened;
}

void Event::Await() {
  if (handle_ == nullptr || HasHappened()) return;
  stream_.Release([&] { stream_.Check(cudaEventSynchronize(handle_), "cudaEventSynchronize"); });
}

}  // namespace kvtrain::cuda
