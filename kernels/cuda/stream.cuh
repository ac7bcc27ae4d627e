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
  // `work` must not wait for the GPU.
  template <typename Work>
  void Run(const Work& work) {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (error_.empty()) Release([&] { work(handle_); });
  }

  // Calls work() with this GPU current, even after a failure. It keeps no thread out, so it is for
  // waiting and for giving resources back.
  template <typename Work>
  void Release(const Work& work) {
    if (handle_ == nullptr) return;
    const ContextGuard guard;
    if (Check(cudaSetDevice(ordinal_), "cudaSetDevice")) work();
  }

  // The GPU's memory, with undefined contents. Null after a failure.
  void* Allocate(size_t bytes);
  // `stream` is any of this GPU's. Memory on the host must be pinned.
  void QueueCopy(const void* from, size_t bytes, void* to, cudaStream_t stream);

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

// A point in the work of any stream of one GPU. Its failures are those of `stream`.
class Event {
 public:
  // Spinning wakes sooner, and sleeping leaves the core to others.
  enum class Waiting { kSpins, kSleeps };

  explicit Event(Stream& stream, Waiting waiting = Waiting::kSpins);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void Record(cudaStream_t on);
  // Makes the later work of `follower` wait for what `leader` has queued so far.
  void Order(cudaStream_t leader, cudaStream_t follower);
  // True too if it was never recorded.
  bool HasHappened();
  // Not to be called within Stream::Run.
  void Await();

 private:
  Stream& stream_;
  cudaEvent_t handle_ = nullptr;
};

}  // namespace kvtrain::cuda
