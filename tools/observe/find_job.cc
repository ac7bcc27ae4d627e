#include "tools/observe/find_job.h"

#include <filesystem>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/transport/handshake_check.h"
#include "tools/cli/job_flags.h"
#include "tools/launch/job_folder_lock.h"
#include "tools/launch/scheduler_client.h"

namespace kvtrain {

absl::StatusOr<JobEndpoint> FindJob(const Arguments& arguments) {
  // A person at a terminal will not wait as long as a job does.
  constexpr Duration kStatusTimeout = std::chrono::seconds(5);
  KVTRAIN_ASSIGN(Environment settings, ReadJobSettings(arguments));
  if (arguments.Has("job_dir") && !arguments.Has("scheduler")) settings.scheduler.clear();
  KVTRAIN_ASSIGN(const std::string scheduler, FindScheduler(settings, /*timeout=*/{}));

  const std::string stored = StoredSecretFile(settings.job_dir).value_or("");
  // For a remote folder, this host may still have the secret of an earlier job.
  const bool goes_by_folder = (arguments.Has("job_dir") || settings.scheduler.empty()) &&
                              (settings.secret.empty() || !blob::IsRemote(settings.job_dir));
  if (std::error_code ignored; goes_by_folder && std::filesystem::exists(stored, ignored)) {
    KVTRAIN_ASSIGN(settings.secret, ReadSecretFile(stored));
  }
  settings.shares_memory = false;
  KVTRAIN_ASSIGN(const Credentials credentials, FindCredentials(settings));
  return JobEndpoint{scheduler, credentials,
                     arguments.Has("timeout") ? settings.timeout : kStatusTimeout};
}

absl::StatusOr<proto::StatusReport> QueryJobStatus(JobEndpoint& job) {
  SchedulerClient::Answer answer = QueryScheduler(job.scheduler, job.credentials, job.timeout);
  if (!job.credentials.is_private || !IsInsecurePeerError(answer.status())) return answer;
  job.credentials = {};
  return QueryScheduler(job.scheduler, job.credentials, job.timeout);
}

}  // namespace kvtrain
