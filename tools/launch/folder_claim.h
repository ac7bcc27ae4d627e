#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/blob/folder_lock.h"

namespace kvtrain {

// Files that are in a job's folder only while it runs.
constexpr const char* kSchedulerStateFile = "scheduler.state";
constexpr const char* kSecretFile = "job.secret";

// A launcher's hold on the job's folder, or on a private one if the job has none. It outlasts the
// scheduler's own hold, which ends each time that the scheduler dies.
class FolderClaim {
 public:
  // An error if a job is running there. What a dead one left is removed.
  static absl::StatusOr<std::unique_ptr<FolderClaim>> Take(const std::string& job_dir);
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

  // The id under which the folder is held, and which the job's scheduler must be given.
  uint64_t job() const { return job_; }
  std::string state_file() const { return folder_ / kSchedulerStateFile; }
  // This file holds mark(), by which another host knows that it sees the same folder.
  std::string mark_file() const;
  const std::string& mark() const { return mark_; }

  // Leaves the secret where only this user can read it, for `kvtrain status`.
  absl::Status KeepSecret(const std::string& secret);
  // Removes what a scheduler that was killed leaves behind.
  void ForgetScheduler() const;

 private:
  FolderClaim() = default;

  const uint64_t job_ = NewJobId();
  std::filesystem::path folder_;
  bool is_private_ = false;
  bool keeps_secret_ = false;
  std::unique_ptr<FolderLock> lock_;
  std::string mark_;
};

}  // namespace kvtrain
