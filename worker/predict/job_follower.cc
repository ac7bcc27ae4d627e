#include "worker/predict/job_follower.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/job/job_folder.h"
#include "worker/predict/stable_path.h"

namespace kvtrain {
namespace {

// The pause before a version that failed is tried again doubles from the first to the second.
constexpr Duration kFirstRetryPause = std::chrono::milliseconds(250);
constexpr Duration kLongestRetryPause = std::chrono::seconds(60);
// `cp` over a mapped model would crash a server, so it copies all but the largest.
constexpr uint64_t kMaxCopiedBytes = 1 << 30;

}  // namespace

JobFollower::Update JobFollower::Poll(Time now) {
  Update update;
  update.status = Follow(now, update);
  return update;
}

absl::Status JobFollower::Follow(Time now, Update& update) {
  const std::optional<Time> behind_since = std::exchange(behind_since_, std::nullopt);
  KVTRAIN_ASSIGN(const SavedVersions saved, SavedVersions::At(path_));
  if (const std::optional<FileStamp>& model = saved.exported) {
    const auto load = [&] { return LoadExport(*model, saved.ExportedNumber()); };
    if (Try(*model, now, update, load)) mapper_ = {};
    return absl::OkStatus();
  }

  std::erase_if(failures_, [&](const auto& failure) {
    return std::ranges::count(saved.checkpoints, failure.first.parent_path()) == 0;
  });
  bool is_newest = true;
  for (const std::filesystem::path& path : saved.checkpoints) {
    const std::filesystem::path manifest = path / checkpoint::kManifestName;
    absl::StatusOr<FileStamp> stamp = StampOf(manifest);
    if (absl::IsNotFound(stamp.status())) {
      // In a bucket every checkpoint is without its manifest at first.
      if (blob::IsRemote(path)) continue;
      stamp = FileStamp{manifest};
    }
    KVTRAIN_TRY(stamp.status());
    if (IsRollback(*stamp)) {
      if (!is_newest) break;
      behind_since_ = behind_since.value_or(now);
      if (now - *behind_since_ < kRollbackDelay) break;
    }
    if (Try(*stamp, now, update, [&] { return LoadCheckpoint(path); })) break;
    is_newest = false;
  }
  return absl::OkStatus();
}

// A run that has replaced another has lower numbers too, but later times.
bool JobFollower::IsRollback(const FileStamp& manifest) const {
  if (manifest.modified == absl::InfinitePast() || manifest.modified >= current_.modified)
    return false;
  return current_.file.filename() != checkpoint::kManifestName ||
         checkpoint::CheckpointNumber(manifest.file.parent_path()) <
             checkpoint::CheckpointNumber(current_.file.parent_path());
}

bool JobFollower::Try(const FileStamp& stamp, Time now, Update& update,
                      absl::FunctionRef<Loaded()> load) {
  if (stamp == current_) return true;
  const auto earlier = failures_.find(stamp.file);
  const bool has_failed = earlier != failures_.end();
  const bool is_unchanged = has_failed && earlier->second.stamp == stamp;
  if (is_unchanged && now < earlier->second.retry) return false;

  Loaded snapshot = load();
  if (snapshot.ok()) {
    update.snapshot = *std::move(snapshot);
    current_ = stamp;
    failures_.erase(stamp.file);
    return true;
  }
  // A version that the job has pruned meanwhile is no news.
  const bool had_file = stamp.modified != absl::InfinitePast();
  if (!blob::Exists(had_file ? stamp.file : stamp.file.parent_path()).value_or(true)) return false;
  const Duration pause =
      is_unchanged ? std::min(2 * earlier->second.pause, kLongestRetryPause) : kFirstRetryPause;
  failures_[stamp.file] = {stamp, pause, now + pause};
  if (!has_failed) update.skipped.push_back(snapshot.status());
  return false;
}

JobFollower::Loaded JobFollower::LoadExport(const FileStamp& stamp, uint64_t version) const {
  const auto load = [&]() -> Loaded {
    std::optional<StablePath> stable;
    if (purpose_ == Purpose::kServe) stable.emplace(stamp.file, stamp.bytes <= kMaxCopiedBytes);
    KVTRAIN_ASSIGN(TensorFile file, TensorFile::Open(stable ? stable->get() : stamp.file.native()));
    KVTRAIN_ASSIGN(MappedModel model, MappedModel::OfExport(std::move(file)));
    return Snapshot::Create(std::move(model),
                            {.path = stamp.file, .version = version, .created = stamp.modified});
  };
  Loaded snapshot = load();
  KVTRAIN_TRY(Within(stamp.file, snapshot.status()));
  return snapshot;
}

JobFollower::Loaded JobFollower::LoadCheckpoint(const std::filesystem::path& path) {
  const auto load = [&]() -> Loaded {
    KVTRAIN_ASSIGN(const checkpoint::Manifest manifest, checkpoint::Manifest::Read(path));
    KVTRAIN_ASSIGN(MappedModel model, mapper_.Map(path, manifest));
    Snapshot::Origin origin{path, /*is_checkpoint=*/true, checkpoint::CheckpointNumber(path)};
    absl::ParseTime(absl::RFC3339_full, manifest.created, &origin.created, nullptr);
    return Snapshot::Create(std::move(model), std::move(origin));
  };
  Loaded snapshot = load();
  KVTRAIN_TRY(Within(path.filename(), snapshot.status()));
  return snapshot;
}

absl::StatusOr<std::shared_ptr<const Snapshot>> OpenSnapshot(const std::string& path,
                                                             const WarningHandler& on_warning) {
  const JobFollower::Update update =
      JobFollower(path, JobFollower::Purpose::kOpen).Poll(Clock::now());
  if (!update.snapshot) {
    const absl::Status cause = update.skipped.empty() ? update.status : update.skipped.front();
    const bool is_store_failure = blob::IsRemote(path) && !absl::IsDataLoss(cause);
    if (!cause.ok()) return is_store_failure ? cause : Invalid(cause.message());
    if (!blob::IsRemote(path) && !blob::Exists(path).value_or(true))
      return Invalid(path, ": No such file or directory");
    return Invalid(path, ": there is no ", job_folder::kModel, " and no checkpoint");
  }
  for (const absl::Status& cause : update.skipped)
    on_warning(absl::StrCat("passing over ", cause.message()));
  const Snapshot::Origin& origin = update.snapshot->origin();
  if (origin.is_checkpoint && origin.path != blob::Absolute(path))
    on_warning(absl::StrCat("the run has not finished, so this is the model of ", origin.path));
  return update.snapshot;
}

}  // namespace kvtrain
