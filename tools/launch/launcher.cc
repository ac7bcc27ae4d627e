#include "tools/launch/launcher.h"

#include <csignal>
#include <filesystem>
#include <memory>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/net/security.h"
#include "tools/cli/console.h"
#include "tools/launch/folder_claim.h"
#include "tools/launch/remote/copy_folder.h"
#include "tools/launch/supervise/supervisor.h"

namespace kvtrain {
namespace {

Supervisor::Outcome RunUntilDone(LaunchOptions& options, const FolderClaim& claim) {
  for (int restarts_left = options.shape.max_restarts;; --restarts_left) {
    Supervisor::Outcome outcome = Supervisor(options, claim, restarts_left).Run();
    claim.ForgetScheduler();
    if (outcome.interruption != 0 || restarts_left == 0 ||
        !absl::StrContains(outcome.status.message(), "last copy")) {
      return outcome;
    }
    PrintWarning(absl::StrCat(outcome.status.message(),
                              "; starting the job again, from its last checkpoint if it has one"));
    options.worker_environment["KVTRAIN_RESUME"] = "1";
  }
}

absl::StatusOr<Supervisor::Outcome> PrepareAndRun(LaunchOptions& options) {
  if (options.cluster && !options.job_dir.empty()) {
    options.job_dir = std::filesystem::absolute(options.job_dir).lexically_normal();
  }
  KVTRAIN_ASSIGN(const std::unique_ptr<FolderClaim> claim, FolderClaim::Take(options.job_dir));
  if (options.secret.empty() && !options.insecure) {
    options.secret = NewSecret();
    KVTRAIN_TRY(claim->KeepSecret(options.secret));
  }
  if (options.cluster && options.cluster->copies_folder) {
    int interruption = 0;
    absl::Status copied = CopyWorkingFolder(*options.cluster, options.job_dir, interruption);
    if (!copied.ok()) return Supervisor::Outcome{copied, interruption};
  }
  return RunUntilDone(options, *claim);
}

}  // namespace

absl::Status Launch(LaunchOptions options) {
  KVTRAIN_ASSIGN(const Supervisor::Outcome outcome, PrepareAndRun(options));
  if (outcome.interruption == 0) return outcome.status;
  std::raise(outcome.interruption);
  return absl::CancelledError("the job was interrupted");
}

}  // namespace kvtrain
