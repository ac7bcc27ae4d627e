#include "worker/train/origin.h"

#include <filesystem>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/job/job_folder.h"
#include "worker/loop/checkpoints.h"

namespace kvtrain {

absl::StatusOr<Origin> Origin::Find(const TrainOptions& options) {
  Origin origin;
  std::optional<std::string> extra;
  if (options.resume) {
    KVTRAIN_ASSIGN(extra, ReadExtra(options.checkpoints, /*rank=*/0));
    if (extra) origin.kind = Kind::kOwnCheckpoint;
  }
  if (!extra && !options.init_from.empty()) {
    KVTRAIN_ASSIGN(extra, ReadExtra(options.init_from, /*rank=*/0));
    if (!extra) return Invalid("--init-from: there is no checkpoint in ", options.init_from);
    origin.kind = Kind::kOtherCheckpoint;
  }
  if (!extra) return origin;
  KVTRAIN_ASSIGN(origin.run, SavedRun::FromJson(*extra));
  if (origin.kind == Kind::kOwnCheckpoint && !origin.run) {
    return Invalid("--resume: the checkpoint in ", options.checkpoints,
                   " was not saved by `kvtrain train`");
  }
  return origin;
}

std::optional<Preprocessing> Origin::Inherited() const {
  if (!run) return std::nullopt;
  if (kind == Kind::kOwnCheckpoint && !run->inherits && !run->description.has_earlier_rules())
    return std::nullopt;
  return run->description.ToPreprocessing();
}

absl::StatusOr<std::string> LocateCheckpoints(const std::string& path, const std::string& job_dir) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path folder = roll::CheckpointToStartFrom(path);
  const fs::path own = fs::path(job_dir) / job_folder::kCheckpoints;
  if (fs::equivalent(folder, own, ignored) || fs::equivalent(folder / "..", own, ignored)) {
    return Invalid(
        "--init-from names a checkpoint of ", job_dir,
        ", which this run would replace; choose a new --job-dir, or pass --resume instead");
  }
  return fs::absolute(folder, ignored).string();
}

}  // namespace kvtrain
