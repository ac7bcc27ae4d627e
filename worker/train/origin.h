// What can be learnt before the job of the checkpoint from which a run will start.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "worker/train/saved_run.h"
#include "worker/train/train_options.h"

namespace kvtrain {

struct Origin {
  static absl::StatusOr<Origin> Find(const TrainOptions& options);

  // The rules by which the run must read its data, where they do not follow from that data.
  std::optional<Preprocessing> Inherited() const;

  // What the run itself saved, if it resumes.
  const SavedRun* own_run() const { return kind == Kind::kOwnCheckpoint && run ? &*run : nullptr; }

  enum class Kind : uint8_t { kNothing, kOwnCheckpoint, kOtherCheckpoint };
  Kind kind = Kind::kNothing;
  // Unless another program saved it.
  std::optional<SavedRun> run;
};

// For --init-from, which may also name a job's folder. An error if the checkpoint would be removed
// by the run in `job_dir`.
absl::StatusOr<std::string> LocateCheckpoints(const std::string& path, const std::string& job_dir);

}  // namespace kvtrain
