#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "kvstore/base/time.h"
#include "kvstore/options.h"

namespace kvtrain {

// Waits until ready() or the deadline. Returns an error only if `check`, which may be empty and is
// called without the lock, gives one.
template <typename Ready>
absl::Status InterruptibleWait(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                               const InterruptCheck& check, Ready ready, Time deadline = kNever) {
  const Duration interval = check ? std::chrono::milliseconds(50) : std::chrono::hours(1);
  while (!ready() && Clock::now() < deadline) {
    if (changed.wait_until(lock, std::min(deadline, Clock::now() + interval), ready)) break;
    if (!check) continue;
    lock.unlock();
    absl::Status verdict = check();
    lock.lock();
    if (!verdict.ok()) return verdict;
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
