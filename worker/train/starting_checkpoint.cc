#include "worker/train/starting_checkpoint.h"

#include <filesystem>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/job/job_folder.h"

namespace kvtrain {

absl::StatusOr<StartingCheckpoint> StartingCheckpoint::Find(const loop::RunFolder& folder) {
  StartingCheckpoint start;
  if (folder.resume) {
    KVTRAIN_ASSIGN(const auto extra, ReadExtra(folder.checkpoints(), /*rank=*/0));
    if (extra) {
      KVTRAIN_ASSIGN(start.run, SavedRun::FromOwnJson(*extra, folder.checkpoints()));
      start.resumes = true;
      return start;
    }
  }
  if (folder.init_from.empty()) return start;
  KVTRAIN_ASSIGN(const auto extra, ReadExtra(folder.init_from, /*rank=*/0));
  if (!extra) return Invalid("--init-from: there is no checkpoint in ", folder.init_from.string());
  KVTRAIN_ASSIGN(start.run, SavedRun::FromJson(*extra));
  return start;
}

std::optional<Preprocessing> StartingCheckpoint::InheritedPreprocessing() const {
  if (!run || (resumes && !run->inherits && !run->description.has_earlier_rules()))
    return std::nullopt;
  return run->description.ToPreprocessing();
}

void StartingCheckpoint::KeepModel(RecipeChoices& choices) const {
  if (run && choices.model.empty() && run->description.schema)
    choices.model = run->description.model;
}

absl::StatusOr<std::string> LocateCheckpoints(const std::string& path, const std::string& job_dir) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  KVTRAIN_ASSIGN(const fs::path start, loop::CheckpointToStartFrom(path));
  const fs::path folder = blob::Absolute(start);
  const fs::path own = blob::Absolute(fs::path(job_dir) / job_folder::kCheckpoints);
  if (blob::IsRemote(folder) || blob::IsRemote(own)
          ? folder == own || folder.parent_path() == own
          : fs::equivalent(folder, own, ignored) || fs::equivalent(folder / "..", own, ignored)) {
    return Invalid(
        "--init-from names a checkpoint of ", job_dir,
        ", which this run would replace; choose a new --job-dir, or pass --resume instead");
  }
  return folder.string();
}

}  // namespace kvtrain
