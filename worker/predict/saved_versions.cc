#include "worker/predict/saved_versions.h"

#include <sys/stat.h>

#include <algorithm>
#include <functional>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "kvstore/job/job_folder.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

using Listing = std::vector<blob::Entry>;

absl::StatusOr<Listing> ListIfThere(const fs::path& folder) {
  absl::StatusOr<Listing> entries = blob::List(folder);
  if (absl::IsNotFound(entries.status())) return Listing();
  return entries;
}

bool Lists(const Listing& entries, const char* name) {
  return std::ranges::count(entries, name, &blob::Entry::name) > 0;
}

std::vector<fs::path> NumberedAmong(const fs::path& folder, const Listing& entries) {
  std::vector<fs::path> paths;
  for (const blob::Entry& entry : entries) {
    if (checkpoint::CheckpointNumber(entry.name) != 0) paths.push_back(folder / entry.name);
  }
  std::ranges::sort(paths, std::greater(), checkpoint::CheckpointNumber);
  return paths;
}

// The manifest of the newest checkpoint that has one.
absl::StatusOr<FileStamp> NewestManifest(const std::vector<fs::path>& checkpoints) {
  for (const fs::path& path : checkpoints) {
    absl::StatusOr<FileStamp> stamp = StampOf(path / checkpoint::kManifestName);
    if (!absl::IsNotFound(stamp.status())) return stamp;
  }
  return FileStamp();
}

}  // namespace

absl::StatusOr<FileStamp> StampOf(const fs::path& file) {
  KVTRAIN_ASSIGN(const blob::Entry entry, blob::Stat(file));
  FileStamp stamp{file, entry.bytes, absl::FromUnixSeconds(entry.modified)};
  if (struct stat info{}; !blob::IsRemote(file) && stat(file.c_str(), &info) == 0)
    stamp.modified = absl::TimeFromTimespec(info.st_mtim);
  return stamp;
}

absl::StatusOr<SavedVersions> SavedVersions::At(const fs::path& path) {
  SavedVersions saved;
  const absl::StatusOr<blob::Entry> found = blob::Stat(path);
  if (absl::IsNotFound(found.status())) return saved;
  KVTRAIN_TRY(found.status());
  if (!found->is_folder) {
    KVTRAIN_ASSIGN(saved.exported, StampOf(path));
    return saved;
  }

  KVTRAIN_ASSIGN(const Listing entries, ListIfThere(path));
  if (Lists(entries, job_folder::kCheckpoints)) {
    KVTRAIN_ASSIGN(const Listing inner, ListIfThere(path / job_folder::kCheckpoints));
    saved.checkpoints = NumberedAmong(path / job_folder::kCheckpoints, inner);
  } else {
    saved.checkpoints = NumberedAmong(path, entries);
  }
  if (saved.checkpoints.empty() && Lists(entries, checkpoint::kManifestName))
    saved.checkpoints = {blob::Absolute(path)};
  if (!Lists(entries, job_folder::kModel)) return saved;

  const absl::StatusOr<FileStamp> model = StampOf(path / job_folder::kModel);
  if (absl::IsNotFound(model.status())) return saved;
  KVTRAIN_ASSIGN(saved.exported, model);
  if (Lists(entries, job_folder::kSummary)) return saved;
  // A run that resumes removes its summary, and leaves its earlier export.
  KVTRAIN_ASSIGN(const FileStamp newest, NewestManifest(saved.checkpoints));
  if (newest.modified > model->modified) saved.exported.reset();
  return saved;
}

uint64_t SavedVersions::ExportedNumber() const {
  if (checkpoints.empty()) return 0;
  const std::optional<fs::path> best = checkpoint::FindBest(checkpoints.front().parent_path());
  return checkpoint::CheckpointNumber(
      best ? *best : NewestManifest(checkpoints).value_or(FileStamp()).file.parent_path());
}

}  // namespace kvtrain
