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

}  // namespace kvtrain::cuda
