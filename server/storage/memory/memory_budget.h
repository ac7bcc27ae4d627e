#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "server/storage/memory/image_memory.h"

namespace kvtrain {

// The memory that a server's stores may take together. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::optional<uint64_t> allowed) : allowed_(allowed.value_or(UINT64_MAX)) {}

  // Raises one store's reservation, `held`, to `needed`. A reservation never shrinks while its
  // store lives.
  absl::Status Reserve(uint64_t& held, uint64_t needed) {
    if (needed <= held) return absl::OkStatus();
    const uint64_t more = needed - held;
    uint64_t used = used_.load();
    do {
      if (more > allowed_ - used) {
        ++refusals_;
        return absl::ResourceExhaustedError(
            absl::StrCat("a server uses ", used, " of the ", allowed_,
                         " bytes that --server-memory allows, and cannot take ", more, " more"));
      }
    } while (!used_.compare_exchange_weak(used, used + more));
    held = needed;
    return absl::OkStatus();
  }

  void Release(uint64_t held) { used_ -= held; }

  // For an image that a checkpoint is written from.
  std::unique_ptr<ImageMemory::Charge> NewImageCharge() const {
    return std::make_unique<ImageMemory::Charge>(images_);
  }
  // Call it before keeping old values for such an image. It waits while those take too much.
  void AwaitRoomForImages() const {
    constexpr uint64_t kLeast = 32 << 20;
    constexpr uint64_t kLeastWithoutCap = 1 << 30;
    const uint64_t used = used_;
    images_->AwaitAtMost(allowed_ == UINT64_MAX
                             ? std::max(kLeastWithoutCap, used / 4)
                             : std::max({kLeast, allowed_ / 8, (allowed_ - used) / 4}));
  }

  uint64_t allowed() const { return allowed_; }
  uint64_t used() const { return used_; }
  // How many calls of Reserve have failed.
  uint64_t refusals() const { return refusals_; }

 private:
  const uint64_t allowed_;
  std::atomic<uint64_t> used_ = 0;
  std::atomic<uint64_t> refusals_ = 0;
  const std::shared_ptr<ImageMemory> images_ = std::make_shared<ImageMemory>();
};

}  // namespace kvtrain
