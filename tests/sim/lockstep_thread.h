#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace kvtrain::sim {

// A coroutine for blocking code. The body has a thread of its own, but runs only while its owner
// waits in Resume, so the two never race and the order of their work is deterministic.
class LockstepThread {
 public:
  // The body starts at the first Resume.
  explicit LockstepThread(std::function<void()> body);
  // A body that has not finished is unwound by an exception from its Yield, so that, like a process
  // that was killed, it runs none of its error handling.
  ~LockstepThread();

  // For the owner: runs the body until it yields or returns.
  void Resume();
  // For the body.
  void Yield();

 private:
  struct Cancelled {};

  void Run(const std::function<void()>& body);
  void AwaitResume(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  bool body_runs_ = false;
  bool finished_ = false;
  bool cancelled_ = false;
  std::thread thread_;
};

}  // namespace kvtrain::sim
