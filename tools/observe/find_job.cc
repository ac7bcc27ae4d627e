#include "tools/observe/find_job.h"

#include <filesystem>

#include "kvstore/base/status.h"
#include "tools/cli/job_flags.h"
#include "tools/launch/folder_claim.h"

namespace kvtrain {

absl::StatusOr<JobContact> FindJob(const Arguments& arguments) {
  // Someone who is watching will not wait as long as a job does.
  constexpr Duration kPatience = std::chrono::seconds(5);
  KVTRAIN_ASSIGN(Environment settings, ReadJobSettings(arguments));
  if (arguments.Has("job_dir") && !arguments.Has("scheduler")) settings.scheduler.clear();
  JobContact job{.credentials = {settings.secret, settings.same_host},
                 .patience = arguments.Has("timeout") ? settings.timeout : kPatience};
  KVTRAIN_ASSIGN(job.scheduler, FindScheduler(settings, /*patience=*/{}));

  const std::filesystem::path stored = std::filesystem::path(settings.job_dir) / kSecretFile;
  const bool goes_by_folder = arguments.Has("job_dir") || settings.scheduler.empty();
  if (std::error_code ignored; goes_by_folder && std::filesystem::exists(stored, ignored)) {
    KVTRAIN_ASSIGN(job.credentials.secret, ReadSecretFile(stored));
  }
  return job;
}

}  // namespace kvtrain
