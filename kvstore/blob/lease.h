#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/blob/blob.h"

namespace kvtrain::blob {

// A process's hold on a remote folder, which the other processes of its job may share.
//
// A lease is an empty object that a thread writes again every few seconds. A process writes its
// own, and then lists the others. S3's listings show every finished write, so of two rivals at
// least one sees the other and withdraws. Ages are those of the store's clock, so the hosts' need
// not agree.
class Lease {
 public:
  // Waits until the leases of a dead job have expired. Returns null if another job is running, or
  // if this lease and another of the same job are both `exclusive`.
  static absl::StatusOr<std::unique_ptr<Lease>> Take(const std::filesystem::path& folder,
                                                     uint64_t job, bool exclusive);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // False while it has not been renewed in time. It is then taken again once it has no rival.
  bool IsHeld() const { return Clock::now() < held_until_.load(); }

 private:
  Lease(const std::filesystem::path& folder, uint64_t job, bool exclusive);

  // Returns the rivals' leases, and holds the folder if there are none.
  absl::StatusOr<std::vector<Entry>> TryTake();
  void Renew();

  const std::filesystem::path leases_;
  const std::string job_;
  const bool exclusive_;
  const pid_t process_ = getpid();
  // The object's name, or empty if there is none.
  std::string name_;
  std::atomic<Time> held_until_{Time()};
  std::promise<void> released_;
  std::thread renewer_;
};

}  // namespace kvtrain::blob
