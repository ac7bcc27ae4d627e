#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

namespace kvtrain {

// Counts the old values that a server keeps for checkpoints that are still being written, so that
// stores can wait for the writer instead of doubling in size. Thread-safe.
class ImageMemory {
 public:
  // One image's part, until it is destroyed.
  class Charge {
   public:
    explicit Charge(std::shared_ptr<ImageMemory> memory) : memory_(std::move(memory)) {}
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() {
      const std::lock_guard lock(memory_->mutex_);
      memory_->used_ -= bytes_;
      memory_->released_.notify_all();
    }

    void Add(uint64_t bytes) {
      const std::lock_guard lock(memory_->mutex_);
      memory_->used_ += bytes;
      bytes_ += bytes;
    }

   private:
    const std::shared_ptr<ImageMemory> memory_;
    uint64_t bytes_ = 0;
  };

  // The caller must not keep any Charge alive.
  void AwaitAtMost(uint64_t bytes) {
    std::unique_lock lock(mutex_);
    released_.wait(lock, [&] { return used_ <= bytes; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  uint64_t used_ = 0;
};

}  // namespace kvtrain
