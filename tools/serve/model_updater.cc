#include "tools/serve/model_updater.h"

#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "tools/cli/console.h"
#include "worker/predict/job_follower.h"

namespace kvtrain::serve {
namespace {

bool IsFile(const std::string& path) {
  const absl::StatusOr<blob::Entry> entry = blob::Stat(path);
  return entry.ok() && !entry->is_folder;
}

}  // namespace

absl::Status FollowJob(const std::string& path, ModelService& service,
                       const absl::Notification& stop) {
  const absl::Duration interval = absl::Milliseconds(blob::IsRemote(path) ? 500 : 50);
  JobFollower follower(path, JobFollower::Purpose::kServe);
  // Unmapping a large table takes long, so the version before is held until its requests are over,
  // and dropped on this thread.
  std::shared_ptr<const Snapshot> retired;
  bool is_first = true;
  bool could_list = true;
  do {
    if (retired.use_count() == 1) retired.reset();
    const JobFollower::Update update = follower.Poll(Clock::now());
    if (is_first && !update.skipped.empty() && IsFile(path)) return update.skipped.front();
    for (const absl::Status& cause : update.skipped) {
      service.CountSkippedUpdate();
      PrintWarning(absl::StrCat("passing over ", cause.message()));
    }
    if (std::exchange(could_list, update.status.ok()) && !update.status.ok())
      PrintWarning(absl::StrCat("cannot look for updates: ", update.status.message()));
    if (update.snapshot) {
      retired = service.Publish(update.snapshot);
      const Snapshot::Origin& origin = update.snapshot->origin();
      PrintLine(absl::StrCat("serving version ", origin.version, " from ", origin.path));
    } else if (is_first) {
      PrintLine("waiting for a checkpoint or a model in " + path);
    }
    is_first = false;
  } while (!stop.WaitForNotificationWithTimeout(interval));
  return absl::OkStatus();
}

}  // namespace kvtrain::serve
