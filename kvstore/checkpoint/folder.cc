#include "kvstore/checkpoint/folder.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <set>

#include "absl/strings/numbers.h"
#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/output_file.h"
#include "kvstore/blob/read_start.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/manifest.h"

namespace kvtrain {
namespace checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDraftPrefix = ".draft-";

constexpr std::string_view kManifestStart = "{\n \"format\": \"kvtrain checkpoint\"";

absl::Status Cannot(const char* verb, const fs::path& path, const std::error_code& error) {
  return absl::InternalError(
      absl::StrCat("cannot ", verb, " ", path.string(), ": ", error.message()));
}

absl::StatusOr<std::vector<fs::path>> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> paths;
  const absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(folder);
  if (absl::IsNotFound(entries.status())) return paths;
  if (!entries.ok()) {
    return blob::IsRemote(folder) ? entries.status() : Invalid(entries.status().message());
  }
  for (const blob::Entry& entry : *entries) paths.push_back(folder / entry.name);
  return paths;
}

bool IsLink(const fs::path& path) {
  std::error_code ignored;
  return !blob::IsRemote(path) && fs::is_symlink(path, ignored);
}

bool IsRandomName(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// "ROLE-N-RANDOM.safetensors".
bool HasUniqueName(const fs::path& path, std::string_view start) {
  const std::string stem = path.stem();
  return path.extension() == ".safetensors" && stem.starts_with(start) &&
         IsRandomName(stem.substr(stem.rfind('-') + 1));
}

bool IsPartitionFile(const fs::path& path) { return HasUniqueName(path, "partition-"); }

bool IsOwnManifest(const fs::path& path) {
  return path.filename() == kManifestName &&
         ReadStart(path, kManifestStart.size()) == kManifestStart;
}

// A manifest or one partition file is enough, so that a damaged checkpoint is still recognised. A
// folder that cannot be read counts too, since a load must report it rather than skip it.
absl::StatusOr<bool> HasCheckpointFiles(const fs::path& path) {
  if (blob::IsRemote(path)) {
    KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(path));
    return std::ranges::count(entries, path / kManifestName) > 0 &&
           (std::ranges::any_of(entries, IsPartitionFile) || IsOwnManifest(path / kManifestName));
  }
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return false;
  if (IsOwnManifest(path / kManifestName)) return true;
  const absl::StatusOr<std::vector<fs::path>> entries = EntriesOf(path);
  return !entries.ok() || std::ranges::any_of(*entries, IsPartitionFile);
}

// The entries that are named as checkpoints are, newest first.
std::vector<fs::path> Numbered(std::vector<fs::path> entries) {
  std::erase_if(entries, [](const fs::path& entry) { return CheckpointNumber(entry) == 0; });
  std::ranges::sort(entries, std::greater(), CheckpointNumber);
  return entries;
}

// Empty if none of the entries is a checkpoint.
absl::StatusOr<fs::path> NewestAmong(const std::vector<fs::path>& entries) {
  for (const fs::path& entry : Numbered(entries)) {
    KVTRAIN_ASSIGN(const bool is_checkpoint, HasCheckpointFiles(entry));
    if (is_checkpoint) return entry;
  }
  return fs::path();
}

fs::path NewDraftIn(const fs::path& folder) { return folder / (kDraftPrefix + RandomName()); }

// Whether kvtrain wrote the file. A server that was lost during the save may have left one that the
// manifest does not list. If the manifest is damaged, this goes by the file's name alone.
bool WasSaved(const fs::path& file, const absl::StatusOr<Manifest>& manifest) {
  std::error_code ignored;
  if (!blob::IsRemote(file) && !fs::is_regular_file(fs::symlink_status(file, ignored)))
    return false;
  const std::string name = file.filename();
  const fs::path finished = file.extension() == ".kvtrain-partial" ? file.stem() : file;
  if (name == kManifestName || IsPartitionFile(finished) || HasUniqueName(file, "worker-")) {
    return true;
  }
  if (manifest.ok()) return std::ranges::count(manifest->Files(), name, &PartFile::name) > 0;
  const std::string stem = file.stem();
  uint32_t rank = 0;
  return absl::SimpleAtoi(stem.substr(stem.find('-') + 1), &rank) &&
         name == absl::StrCat("worker-", rank, ".safetensors");
}

// Removes what a save that never committed has left in a remote folder, unless that is not ours.
absl::Status RemoveUncommitted(const fs::path& path) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> files, EntriesOf(path));
  const bool is_ours = std::ranges::all_of(files, [](const fs::path& file) {
    return IsPartitionFile(file) || HasUniqueName(file, "worker-");
  });
  return is_ours ? blob::RemoveFolder(path) : absl::OkStatus();
}

// The number of the checkpoint that is marked as the best, or 0.
absl::StatusOr<uint64_t> BestNumber(const fs::path& folder) {
  const fs::path mark = folder / kBestFile;
  if (IsLink(mark)) return 0;
  constexpr size_t kMaxBytes = 64;
  std::string text;
  if (blob::IsRemote(mark)) {
    const absl::StatusOr<blob::Entry> entry = blob::Stat(mark);
    if (absl::IsNotFound(entry.status())) return 0;
    KVTRAIN_TRY(entry.status());
    if (entry->is_folder || entry->bytes > kMaxBytes) return 0;
    KVTRAIN_ASSIGN(text, blob::Read(mark));
  } else {
    text = ReadStart(mark, kMaxBytes);
  }
  const uint64_t number = CheckpointNumber(text.substr(0, text.find('\n')));
  return text == CheckpointName(number) + "\n" ? number : 0;
}

// Checks that the manifest's files are there, and removes those of servers that were lost.
absl::Status KeepOnlyListedFiles(const fs::path& files, const Manifest& manifest) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(files));
  std::set<fs::path> unlisted(entries.begin(), entries.end());
  for (const PartFile& part : manifest.Files()) {
    // A network file system may list a folder as it was a moment ago.
    if (unlisted.erase(files / part.name) > 0 || blob::Stat(files / part.name).ok()) continue;
    return Invalid((files / part.name).string(), " was written, but is not seen on this host; ",
                   "checkpoints need a file system that all hosts share");
  }
  for (const fs::path& entry : unlisted) blob::Remove(entry).IgnoreError();
  return absl::OkStatus();
}

}  // namespace

std::string CheckpointName(uint64_t number) {
  return absl::StrCat("checkpoint-", absl::Dec(number, absl::kZeroPad6));
}

uint64_t CheckpointNumber(const fs::path& path) {
  const std::string name = path.filename();
  uint64_t number = 0;
  const bool ours = absl::SimpleAtoi(name.substr(name.find('-') + 1), &number);
  return ours && name == CheckpointName(number) ? number : 0;
}

absl::StatusOr<std::vector<fs::path>> Find(const fs::path& folder) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(folder));
  std::vector<fs::path> found;
  for (const fs::path& entry : Numbered(entries)) {
    KVTRAIN_ASSIGN(const bool is_checkpoint, HasCheckpointFiles(entry));
    if (is_checkpoint) found.push_back(entry);
  }
  if (found.empty() && std::ranges::any_of(entries, IsPartitionFile)) return std::vector{folder};
  return found;
}

std::string NewPartitionFileName(uint32_t partition) {
  return absl::StrCat("partition-", partition, "-", RandomName(), ".safetensors");
}

// Two attempts may share a remote folder.
std::string NewWorkerFileName(const fs::path& draft, uint32_t rank) {
  return absl::StrCat("worker-", rank, blob::IsRemote(draft) ? "-" + RandomName() : "",
                      ".safetensors");
}

absl::StatusOr<Draft> StartDraft(const fs::path& folder) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(folder));
  Draft draft;
  KVTRAIN_ASSIGN(draft.newest, NewestAmong(entries));
  if (draft.newest.empty() && std::ranges::any_of(entries, IsPartitionFile)) {
    return Invalid(folder.string(), " is a checkpoint; save to the folder that holds it");
  }
  if (blob::IsRemote(folder)) {
    const std::vector<fs::path> taken = Numbered(entries);
    draft.path = NewDraftIn(
        folder / CheckpointName(taken.empty() ? 1 : CheckpointNumber(taken.front()) + 1));
    return draft;
  }
  draft.path = NewDraftIn(folder);
  std::ranges::copy_if(entries, std::back_inserter(draft.others), IsDraft);
  std::error_code error;
  fs::create_directories(draft.path, error);
  if (error) return Cannot("make", draft.path, error);
  return draft;
}

bool IsDraft(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kDraftPrefix) && IsRandomName(name.substr(name.find('-') + 1));
}

fs::path FilesOfDraft(const fs::path& draft) {
  return blob::IsRemote(draft) ? draft.parent_path() : draft;
}

fs::path FolderOfDraft(const fs::path& draft) { return FilesOfDraft(draft).parent_path(); }

void RemoveDraft(const fs::path& draft) {
  if (!blob::IsRemote(draft)) blob::RemoveFolder(draft).IgnoreError();
}

absl::Status Publish(const fs::path& draft, const Manifest& manifest) {
  const fs::path folder = FolderOfDraft(draft);
  if (manifest.has_base()) {
    KVTRAIN_TRY(Within("the checkpoint that this one builds on is gone",
                       blob::Stat(folder / manifest.base.name / kManifestName).status()));
  }
  KVTRAIN_TRY(KeepOnlyListedFiles(FilesOfDraft(draft), manifest));
  KVTRAIN_TRY(blob::Write(FilesOfDraft(draft) / kManifestName, manifest.ToText()));
  if (blob::IsRemote(draft)) return absl::OkStatus();

  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(folder));
  KVTRAIN_ASSIGN(const fs::path newest, NewestAmong(entries));
  uint64_t number = CheckpointNumber(newest) + 1;
  std::error_code error;
  while (fs::exists(fs::symlink_status(folder / CheckpointName(number), error))) ++number;
  const fs::path path = folder / CheckpointName(number);
  fs::rename(draft, path, error);
  if (error) return Cannot("make", path, error);
  KVTRAIN_TRY(SyncFolder(folder));
  // The folder may be new too. Its parent need not be readable.
  if (newest.empty()) SyncFolder(folder / "..").IgnoreError();
  return absl::OkStatus();
}

// A half-removed checkpoint must never be loaded. So a remote one loses its manifest first, and a
// local one is renamed to a draft, unless it holds other people's files, which must stay.
absl::Status RemoveSavedFiles(const fs::path& checkpoint) {
  KVTRAIN_ASSIGN(std::vector<fs::path> files, EntriesOf(checkpoint));
  const absl::StatusOr<Manifest> manifest = Manifest::Read(checkpoint, Manifest::Keys::kSkip);
  const size_t others =
      std::erase_if(files, [&](const fs::path& file) { return !WasSaved(file, manifest); });
  fs::path folder = checkpoint;
  if (others == 0 && !blob::IsRemote(checkpoint)) {
    folder = NewDraftIn(checkpoint.parent_path());
    std::error_code error;
    fs::rename(checkpoint, folder, error);
    if (error) return Cannot("remove", checkpoint, error);
  }
  KVTRAIN_TRY(blob::Remove(folder / kManifestName));
  for (const fs::path& file : files) {
    KVTRAIN_TRY(blob::Remove(folder / file.filename()));
    NoteProgress();
  }
  return others == 0 ? blob::Remove(folder) : absl::OkStatus();
}

// It goes from the newest to the oldest, so that a kill leaves no checkpoint without its base.
absl::Status Prune(const fs::path& folder, size_t keep) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(folder));
  KVTRAIN_ASSIGN(const uint64_t best, BestNumber(folder));
  std::set<std::string> bases;
  size_t newer = 0;
  for (const fs::path& path : Numbered(entries)) {
    KVTRAIN_ASSIGN(const bool is_checkpoint, HasCheckpointFiles(path));
    if (!is_checkpoint) {
      if (blob::IsRemote(path) && (newer > 0 || keep == 0)) KVTRAIN_TRY(RemoveUncommitted(path));
      continue;
    }
    if (newer++ >= keep && CheckpointNumber(path) != best && !IsLink(path) &&
        !bases.contains(path.filename())) {
      KVTRAIN_TRY(RemoveSavedFiles(path));
      continue;
    }
    const absl::StatusOr<Manifest> manifest = Manifest::Read(path, Manifest::Keys::kSkip);
    if (manifest.ok()) {
      bases.insert(manifest->base.name);
    } else if (!absl::IsDataLoss(manifest.status())) {
      return manifest.status();
    }
  }
  return absl::OkStatus();
}

absl::Status MarkBest(const fs::path& folder, uint64_t number) {
  const fs::path mark = folder / kBestFile;
  KVTRAIN_ASSIGN(const uint64_t before, BestNumber(folder));
  if (number == before) return absl::OkStatus();
  if (number == 0) return blob::Remove(mark);
  if (before == 0 && (IsLink(mark) || blob::Stat(mark).ok())) {
    return Invalid(mark.string(), " was not written by kvtrain, and is in the way; move it");
  }
  return blob::Write(mark, CheckpointName(number) + "\n");
}

bool HasBestMark(const fs::path& folder) { return BestNumber(folder).value_or(0) != 0; }

std::optional<fs::path> FindBest(const fs::path& folder) {
  const uint64_t number = BestNumber(folder).value_or(0);
  fs::path path = folder / CheckpointName(number);
  if (number == 0 || !HasCheckpointFiles(path).value_or(true)) return std::nullopt;
  return path;
}

}  // namespace checkpoint

std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder) {
  return checkpoint::Find(folder).value_or(std::vector<std::filesystem::path>());
}

absl::StatusOr<std::optional<std::string>> ReadExtra(const std::string& folder, int rank) {
  KVTRAIN_ASSIGN(const std::vector<std::filesystem::path> all, checkpoint::Find(folder));
  absl::Status damage;
  for (const std::filesystem::path& path : all) {
    const absl::StatusOr<checkpoint::Manifest> manifest =
        checkpoint::Manifest::Read(path, checkpoint::Manifest::Keys::kSkip);
    absl::StatusOr<std::string> extra =
        manifest.ok() ? checkpoint::ExtraIn(path, *manifest, rank) : manifest.status();
    if (extra.ok()) return *std::move(extra);
    if (!absl::IsDataLoss(extra.status())) return extra.status();
    damage.Update(extra.status());
  }
  KVTRAIN_TRY(damage);
  return std::nullopt;
}

}  // namespace kvtrain
