// What a run does about its folder of checkpoints, besides saving and loading.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "worker/loop/plan.h"

namespace kvtrain::roll {

// Of one save or load, if the loss of a process cuts each short.
constexpr int kMaxAttempts = 5;

// The leader calls it after a save at `position`. If that was of a new best epoch, it is marked so
// that `keep` spares it. Returns the checkpoint's number, or InvalidArgument, which ends no job.
absl::StatusOr<uint64_t> RecordSave(const std::filesystem::path& folder, const Position& position,
                                    size_t keep);

// Where a run goes on that has loaded a checkpoint of `saved`. Its best epoch is forgotten if that
// is no longer in `folder`, or was judged on other validation data. An error if `course` has no
// such place.
absl::StatusOr<Position> ResumedPosition(const std::filesystem::path& folder, const RunSpec& course,
                                         Position saved, bool same_validation);

// The checkpoint to load before the export, unless the servers hold the run's model already.
std::optional<std::filesystem::path> BestToLoad(const std::filesystem::path& folder,
                                                const Plan& plan);

// What to add to the error of an export of the best epoch or else the last: the command that writes
// the same model. Empty if that epoch was not saved.
std::string ExportAdvice(const std::filesystem::path& folder, const Plan& plan, bool of_best);

// The checkpoint or folder of them that `path` stands for as a start of another run. For a job's
// folder that is the best epoch's, if there is one.
std::filesystem::path CheckpointToStartFrom(const std::filesystem::path& path);

}  // namespace kvtrain::roll
