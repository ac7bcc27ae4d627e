#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

// Lets only the newest of a job's schedulers act, where its predecessor may still be alive, as on a
// node that Kubernetes has given up. A lock would favour the predecessor, and outlast a dead host.
//
// A scheduler writes a random token to a file in the job's folder. Each time that it finds its
// token there, it may act for a short while. A successor waits for longer than that after its own
// write. The hosts' clocks need not agree.
class SchedulerTenure {
 public:
  static constexpr Duration kDefaultHandover = std::chrono::seconds(5);

  // Takes `handover` to return, which must be the same for all of the job's schedulers.
  static absl::StatusOr<std::unique_ptr<SchedulerTenure>> Take(
      const std::filesystem::path& folder, Duration timeout, Duration handover = kDefaultHandover);
  SchedulerTenure(const SchedulerTenure&) = delete;
  SchedulerTenure& operator=(const SchedulerTenure&) = delete;
  ~SchedulerTenure();

  // OK if this scheduler may act now, and Aborted if it has a successor. While the folder is out of
  // reach, it waits for up to the timeout.
  absl::Status Confirm();
  // True once Confirm has failed.
  bool has_ended() const { return !end_.ok(); }

 private:
  SchedulerTenure(const std::filesystem::path& folder, Duration timeout, Duration handover);

  // Reads the token, unless it has just done so.
  absl::Status Renew(Time deadline);

  const std::filesystem::path file_;
  const std::string token_;
  const Duration timeout_;
  const Duration handover_;
  // When the last read that found the token began.
  Time confirmed_ = Time::min();
  absl::Status end_;
};

}  // namespace kvtrain
