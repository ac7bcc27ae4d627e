#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kvstore/base/time.h"
#include "kvstore/options.h"
#include "worker/predict/checkpoint_mapper.h"
#include "worker/predict/saved_versions.h"
#include "worker/predict/snapshot.h"

namespace kvtrain {

// Keeps up with the newest intact version of a job's model. It only reads. For one thread at a
// time; the snapshots are for any, and stay whole when the job removes their files.
class JobFollower {
 public:
  // To serve, it maps an exported model by a StablePath, since the file may be replaced meanwhile.
  enum class Purpose : uint8_t { kOpen, kServe };

  struct Update {
    // Null if the version stays.
    std::shared_ptr<const Snapshot> snapshot;
    // Why newer versions were passed over. Each is here only once, but is tried again now and then,
    // since it may only be unfinished.
    std::vector<absl::Status> skipped;
    // Why the job could not be listed.
    absl::Status status;
  };

  // A job that loses its newest checkpoints is followed back only after this long, because
  // --overwrite removes them one by one.
  static constexpr Duration kRollbackDelay = std::chrono::seconds(10);

  // `path` is as for SavedVersions::At.
  JobFollower(std::filesystem::path path, Purpose purpose)
      : path_(std::move(path)), purpose_(purpose) {}

  Update Poll(Time now);

 private:
  struct Failure {
    FileStamp stamp;
    Duration pause;
    Time retry;
  };
  using Loaded = absl::StatusOr<std::shared_ptr<const Snapshot>>;

  absl::Status Follow(Time now, Update& update);
  bool IsRollback(const FileStamp& manifest) const;
  // Returns whether the version is now the current one.
  bool Try(const FileStamp& stamp, Time now, Update& update, absl::FunctionRef<Loaded()> load);
  Loaded LoadExport(const FileStamp& stamp, uint64_t version) const;
  Loaded LoadCheckpoint(const std::filesystem::path& path);

  const std::filesystem::path path_;
  const Purpose purpose_;
  CheckpointMapper mapper_;
  FileStamp current_;
  // By the stamp's file.
  std::map<std::filesystem::path, Failure> failures_;
  // Since when the newest checkpoint has been older than the current one.
  std::optional<Time> behind_since_;
};

// The version that a follower of `path` would start with. `on_warning` hears of any that it passes
// over, and of a run that has not finished.
absl::StatusOr<std::shared_ptr<const Snapshot>> OpenSnapshot(const std::string& path,
                                                             const WarningHandler& on_warning);

}  // namespace kvtrain
