#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "worker/loop/run_folder.h"
#include "worker/train/saved_run.h"

namespace kvtrain {

// The checkpoint that a run will resume or take its values from. It is read before the data, since
// it may say how that is to be read.
struct StartingCheckpoint {
  static absl::StatusOr<StartingCheckpoint> Find(const loop::RunFolder& folder);

  // The rules by which the run must read its data, where they do not follow from that data.
  std::optional<Preprocessing> InheritedPreprocessing() const;
  // Without --model, a run on a table goes on with the checkpoint's.
  void KeepModel(RecipeChoices& choices) const;
  // Null unless the run resumes.
  const SavedRun* resumed() const { return resumes && run ? &*run : nullptr; }

  // Empty if there is no such checkpoint, or another program saved it.
  std::optional<SavedRun> run;
  bool resumes = false;
};

// Resolves --init-from, which may also name a job's folder. Returns an error if the run in
// `job_dir` would remove that checkpoint.
absl::StatusOr<std::string> LocateCheckpoints(const std::string& path, const std::string& job_dir);

}  // namespace kvtrain
