// Lets long loops deep in a save or a load show that they advance, so that no wait times out.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace kvtrain {

// While one lives, NoteProgress() on its thread adds to `count`.
class ProgressScope {
 public:
  explicit ProgressScope(std::atomic<uint64_t>& count) : outer_(std::exchange(Current(), &count)) {}
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope() { Current() = outer_; }

 private:
  friend void NoteProgress();

  static std::atomic<uint64_t>*& Current() {
    thread_local std::atomic<uint64_t>* count = nullptr;
    return count;
  }

  std::atomic<uint64_t>* const outer_;
};

// Call it after each piece of work, of about a megabyte. Outside a scope it does nothing.
inline void NoteProgress() {
  if (auto* const count = ProgressScope::Current()) count->fetch_add(1, std::memory_order_relaxed);
}

}  // namespace kvtrain
