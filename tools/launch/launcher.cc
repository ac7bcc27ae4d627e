#include "tools/launch/launcher.h"

#include <csignal>
#include <filesystem>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/transport/security.h"
#include "tools/cli/console.h"
#include "tools/cli/output_queue.h"
#include "tools/launch/job_folder_lock.h"
#include "tools/launch/remote/copy_folder.h"
#include "tools/launch/run_job.h"

namespace kvtrain {
namespace {

JobOutcome RunUntilDone(LaunchOptions& options, const JobFolderLock& folder_lock) {
  proto::ScaleRequest size;
  for (int restarts_left = options.shape.max_restarts;; --restarts_left) {
    JobOutcome outcome = RunJobOnce(options, folder_lock, restarts_left, size);
    folder_lock.RemoveSchedulerFiles();
    if (outcome.interruption != 0 || restarts_left == 0 || !absl::IsUnavailable(outcome.status)) {
      return outcome;
    }
    // Until the job has trained, any checkpoint in its folder is an earlier run's.
    if (outcome.trained) options.worker_environment["KVTRAIN_RESUME"] = std::string("1");
    const int limit = options.shape.max_restarts;
    PrintWarning(absl::StrCat(outcome.status.message(), "; starting the job again",
                              outcome.trained ? ", from its last checkpoint if it has one" : "",
                              " (restart ", limit - restarts_left + 1, " of ", limit, ")"));
  }
}

absl::StatusOr<JobOutcome> PrepareAndRun(LaunchOptions& options) {
  if (blob::IsRemote(options.job_dir)) {
    options.job_dir = blob::Absolute(options.job_dir);
  } else if (options.cluster && !options.job_dir.empty()) {
    options.job_dir = std::filesystem::absolute(options.job_dir).lexically_normal();
  }
  KVTRAIN_ASSIGN(const std::unique_ptr<JobFolderLock> folder_lock,
                 JobFolderLock::Take(options.job_dir));
  if (options.secret.empty() && !options.insecure) {
    options.secret = NewSecret();
    KVTRAIN_TRY(folder_lock->StoreSecret(options.secret));
  }
  if (options.cluster && options.cluster->copies_folder) {
    int interruption = 0;
    absl::Status copied = CopyWorkingFolder(*options.cluster, options.job_dir, interruption);
    if (!copied.ok()) return JobOutcome{copied, interruption};
  }
  return RunUntilDone(options, *folder_lock);
}

}  // namespace

absl::Status Launch(LaunchOptions options) {
  // A terminal whose connection has dropped blocks every write, long before it hangs up.
  OutputQueue output;
  PrintThrough(&output);
  const absl::Cleanup print_directly = [] { PrintThrough(nullptr); };
  const absl::StatusOr<JobOutcome> outcome = PrepareAndRun(options);
  const int interruption = outcome.ok() ? outcome->interruption : 0;
  output.Drain(/*wait_if_stuck=*/interruption == 0);
  if (interruption == 0) return outcome.ok() ? outcome->status : outcome.status();
  std::raise(interruption);
  return absl::CancelledError("the job was interrupted");
}

}  // namespace kvtrain
