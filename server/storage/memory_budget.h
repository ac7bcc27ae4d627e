#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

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
        refused_ = true;
        return absl::ResourceExhaustedError(
            absl::StrCat("a server uses ", used, " of the ", allowed_,
                         " bytes that --server-memory allows, and cannot take ", more, " more"));
      }
    } while (!used_.compare_exchange_weak(used, used + more));
    held = needed;
    return absl::OkStatus();
  }

  void Release(uint64_t held) { used_ -= held; }

  uint64_t allowed() const { return allowed_; }
  // Whether any Reserve has failed.
  bool refused() const { return refused_; }

 private:
  const uint64_t allowed_;
  std::atomic<uint64_t> used_ = 0;
  std::atomic<bool> refused_ = false;
};

}  // namespace kvtrain
