#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace kvtrain {

// Threads that do one job together, each under its own number. They sleep between jobs, because a
// server often shares its cores with workers.
class ThreadPool {
 public:
  // The thread that calls Run is one of the `size`.
  explicit ThreadPool(size_t size);
  ~ThreadPool();

  // Calls job(0) to job(size - 1), and waits for them.
  void Run(absl::FunctionRef<void(size_t)> job);

 private:
  void Work(size_t number);

  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  // Null tells the threads to end.
  const absl::FunctionRef<void(size_t)>* job_ = nullptr;
  uint64_t jobs_ = 0;
  size_t working_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace kvtrain
