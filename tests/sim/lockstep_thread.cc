#include "tests/sim/lockstep_thread.h"

#include <utility>

namespace kvtrain::sim {

LockstepThread::LockstepThread(std::function<void()> body)
    : thread_(&LockstepThread::Run, this, std::move(body)) {}

LockstepThread::~LockstepThread() {
  std::unique_lock lock(mutex_);
  cancelled_ = true;
  lock.unlock();
  Resume();
  thread_.join();
}

void LockstepThread::Resume() {
  std::unique_lock lock(mutex_);
  body_runs_ = true;
  changed_.notify_one();
  changed_.wait(lock, [this] { return !body_runs_ || finished_; });
}

void LockstepThread::Yield() {
  std::unique_lock lock(mutex_);
  body_runs_ = false;
  changed_.notify_one();
  AwaitResume(lock);
}

void LockstepThread::AwaitResume(std::unique_lock<std::mutex>& lock) {
  changed_.wait(lock, [this] { return body_runs_; });
  if (cancelled_) throw Cancelled();
}

void LockstepThread::Run(const std::function<void()>& body) {
  try {
    std::unique_lock lock(mutex_);
    AwaitResume(lock);
    lock.unlock();
    body();
  } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): the unwinding was its purpose.
  }
  const std::lock_guard lock(mutex_);
  finished_ = true;
  changed_.notify_one();
}

}  // namespace kvtrain::sim
