// What a run does about its job folder and the checkpoints in it, besides saving and loading.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"
#include "worker/loop/option_names.h"
#include "worker/loop/plan.h"

namespace kvtrain::loop {

struct RunFolder {
  // Every worker calls it before the loop, with `rejoining` as in LoopConfig. If `follows_leader`,
  // `path` becomes that of the lowest rank.
  absl::Status AgreeOnPath(KVStore& store, bool rejoining);

  // Absolute, since the servers write there too.
  std::filesystem::path checkpoints() const;
  absl::StatusOr<bool> WillResume() const;

  // For a run that starts anew. The first is an error if it would replace another run unasked. The
  // second removes that run, or moves an unfinished one aside.
  absl::Status CheckUsable(const OptionNames& names) const;
  absl::Status Clear() const;

  // The leader calls it after a save at `position`. If that was of a new best epoch, it is marked
  // so that pruning spares it. Returns the checkpoint's number.
  absl::StatusOr<uint64_t> RecordSave(const Position& position) const;
  // The same after a save that is of no new best epoch. A resumed run may have left another mark.
  absl::Status KeepBestMarked(const EpochHistory& history) const;
  // Drops the best epoch from `history` if its checkpoint has been removed.
  void ForgetMissingBest(EpochHistory& history) const;
  // The checkpoint to load before the export, unless the last epoch is the one to export.
  std::optional<std::filesystem::path> BestToLoad(const EpochHistory& history) const;
  // The end of a failed export's error: the command that writes the same model from the checkpoint
  // with that number. Empty for 0.
  std::string ExportAdvice(uint64_t checkpoint) const;

  std::filesystem::path path;
  bool follows_leader = false;
  // A run that starts anew replaces the results and the checkpoints of an earlier one.
  bool overwrite = false;
  // The run goes on from the newest checkpoint, if there is one.
  bool resume = false;
  // Otherwise it takes values and optimizer state from here, unless this is empty.
  std::filesystem::path init_from;
  // How many checkpoints remain, besides the best epoch's.
  int keep = SaveOptions().keep;
};

// The checkpoint or folder of them that `path` stands for as the start of another run. For a job's
// folder that is the best epoch's, if there is one.
absl::StatusOr<std::filesystem::path> CheckpointToStartFrom(const std::filesystem::path& path);

}  // namespace kvtrain::loop
