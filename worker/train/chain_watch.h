#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

// Looks for damage in a folder's newest checkpoint and those that it builds on, on a thread of its
// own. It verifies each of them once, and again whenever one of its files has changed.
class ChainWatch {
 public:
  explicit ChainWatch(std::filesystem::path folder);
  ChainWatch(const ChainWatch&) = delete;
  ChainWatch& operator=(const ChainWatch&) = delete;
  ~ChainWatch();

  // The first damage that it has found, after which it looks no more; or OK.
  absl::Status damage() const;

 private:
  struct VerifiedLink {
    // Of all of its files together.
    uint64_t stamp = 0;
    std::string base;
  };

  void Run();
  bool Sleep(Duration duration) const;
  absl::Status CheckChain(const std::string& newest);
  absl::StatusOr<VerifiedLink> CheckLink(const std::string& name);

  const std::filesystem::path folder_;
  // Only the thread uses these two.
  std::map<std::string, VerifiedLink> verified_;
  Duration verifying_{};

  mutable std::mutex mutex_;
  absl::Status damage_;
  std::promise<void> stop_;
  const std::future<void> stopped_ = stop_.get_future();
  std::thread thread_;
};

}  // namespace kvtrain
