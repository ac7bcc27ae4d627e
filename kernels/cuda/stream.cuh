#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <mutex>
#include <string>

namespace kvtrain::cuda {

// Restores this thread's CUDA context, and so its current device. cudaSetDevice would not do: on a
// thread that had none, going back to GPU 0 would create a context there, of some hundred MiB.
class ContextGuard {
 public:
  ContextGuard();
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard();

 private:
  CUcontext previous_ = nullptr;
};

// A stream on one GPU, and the first failure of the work on it. Thread-safe.
class Stream {
 public:
  explicit Stream(int ordinal);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  int ordinal() const { return ordinal_; }
  cudaStream_t handle() const { return handle_; }

  // Calls work(handle) with this GPU current and other threads kept out, unless it has failed.
  template <typename Work>
  void Run(const Work& work) {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (error_.empty()) Release([&] { work(handle_); });
  }

  // The same for giving resources back, which is done even after a failure.
  template <typename Work>
  void Release(const Work& work) {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (handle_ == nullptr) return;
    const ContextGuard guard;
    if (Check(cudaSetDevice(ordinal_), "cudaSetDevice")) work();
  }

  // Returns whether `result` is a success.
  bool Check(cudaError_t result, const char* what);
  void Fail(const std::string& error);
  std::string Error();

 private:
  const int ordinal_;
  cudaStream_t handle_ = nullptr;
  std::recursive_mutex mutex_;
  std::string error_;
};

}  // namespace kvtrain::cuda
