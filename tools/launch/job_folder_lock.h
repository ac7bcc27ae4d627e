#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/random_id.h"
#include "kvstore/blob/folder_lock.h"

namespace kvtrain {

// Files that are in a job's folder only while it runs.
constexpr const char* kSchedulerStateFile = "scheduler.state";
constexpr const char* kSecretFile = "job.secret";

// Where a launcher keeps the secret that it made for a job. That of a remote folder stays on the
// launcher's host, beside the user's private secret.
absl::StatusOr<std::string> StoredSecretFile(const std::string& job_dir);

// A launcher's lock on the job's folder, and the files that it keeps there while the job runs. A
// job without a local folder gets a temporary one. The scheduler locks the folder too, but that
// lock ends each time that the scheduler dies.
class JobFolderLock {
 public:
  // Returns an error if another job is running in the folder. Removes the files that a dead job
  // left.
  static absl::StatusOr<std::unique_ptr<JobFolderLock>> Take(const std::string& job_dir);
  JobFolderLock(const JobFolderLock&) = delete;
  JobFolderLock& operator=(const JobFolderLock&) = delete;
  ~JobFolderLock();

  // The job id under which the folder is locked. The job's scheduler must be given it.
  uint64_t job() const { return job_; }
  // It is always local, since the scheduler runs on the launcher's host.
  std::string state_file() const;
  // This file holds the random token(), by which another host checks that it sees the same folder.
  std::string token_file() const;
  const std::string& token() const { return token_; }

  // Stores the secret in a file that only this user can read, for `kvtrain status`.
  absl::Status StoreSecret(const std::string& secret);
  // Removes what a scheduler that was killed leaves behind.
  void RemoveSchedulerFiles() const;

 private:
  JobFolderLock() = default;

  const uint64_t job_ = RandomId();
  // Empty for a job without a folder.
  std::filesystem::path folder_;
  // Empty if `folder_` is local.
  std::filesystem::path temporary_;
  std::string stored_secret_;
  std::unique_ptr<FolderLock> lock_;
  std::string token_;
};

}  // namespace kvtrain
