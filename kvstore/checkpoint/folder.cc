#include "kvstore/checkpoint/folder.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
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
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return entries;
  return Invalid(Cannot("read", folder, error).message());
}

bool IsRandomName(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// "partition-P-RANDOM.safetensors".
bool IsPartitionFile(const fs::path& path) {
  const std::string stem = path.stem();
  return path.extension() == ".safetensors" && stem.starts_with("partition-") &&
         IsRandomName(stem.substr(stem.rfind('-') + 1));
}

bool IsOwnManifest(const fs::path& path) {
  return path.filename() == kManifestName &&
         ReadStart(path, kManifestStart.size()) == kManifestStart;
}

// A manifest or one partition file is enough, so that a damaged checkpoint is still recognised. A
// folder that cannot be read counts too, since a load must report it rather than skip it.
bool HasCheckpointFiles(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return false;
  if (IsOwnManifest(path / kManifestName)) return true;
  const absl::StatusOr<std::vector<fs::path>> entries = EntriesOf(path);
  return !entries.ok() || std::ranges::any_of(*entries, IsPartitionFile);
}

// Whether kvtrain wrote the file. If the manifest is damaged, this goes by the file's name.
bool WasSaved(const fs::path& file, const absl::StatusOr<Manifest>& manifest) {
  const std::string name = file.filename();
  if (name == kManifestName) return true;
  if (manifest.ok()) return std::ranges::count(manifest->Files(), name, &PartFile::name) > 0;
  const std::string stem = file.stem();
  uint32_t rank = 0;
  return IsPartitionFile(file) || (absl::SimpleAtoi(stem.substr(stem.find('-') + 1), &rank) &&
                                   name == absl::StrCat("worker-", rank, ".safetensors"));
}

absl::Status RemoveCheckpoint(const fs::path& path) {
  KVTRAIN_ASSIGN(std::vector<fs::path> files, EntriesOf(path));
  const absl::StatusOr<Manifest> manifest = Manifest::Read(path);
  std::error_code error;
  const size_t others = std::erase_if(files, [&](const fs::path& file) {
    return !fs::is_regular_file(fs::symlink_status(file, error)) || !WasSaved(file, manifest);
  });
  // The folder is renamed to a draft first, so that a half-removed checkpoint is never loaded. That
  // is skipped if it holds other people's files, which must stay where they are.
  const fs::path to_remove = others == 0 ? DraftIn(path.parent_path(), RandomName()) : path;
  fs::rename(path, to_remove, error);
  for (auto file = files.begin(); !error && file != files.end(); ++file) {
    fs::remove(to_remove / file->filename(), error);
    NoteProgress();
  }
  if (!error && others == 0) fs::remove(to_remove, error);
  return error ? Cannot("remove", path, error) : absl::OkStatus();
}

// The number of the checkpoint that is marked as the best, or 0.
uint64_t BestNumber(const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_symlink(folder / kBestFile, ignored)) return 0;
  const std::string text = ReadStart(folder / kBestFile, 64);
  const uint64_t number = CheckpointNumber(text.substr(0, text.find('\n')));
  return text == CheckpointName(number) + "\n" ? number : 0;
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
  std::map<uint64_t, fs::path, std::greater<>> numbered;
  for (const fs::path& entry : entries) {
    const uint64_t number = CheckpointNumber(entry);
    if (number != 0 && HasCheckpointFiles(entry)) numbered[number] = entry;
  }
  if (numbered.empty() && std::ranges::any_of(entries, IsPartitionFile)) return std::vector{folder};
  std::vector<fs::path> newest_first;
  newest_first.reserve(numbered.size());
  for (const auto& [number, path] : numbered) newest_first.push_back(path);
  return newest_first;
}

fs::path DraftIn(const fs::path& folder, const std::string& name) {
  return folder / (kDraftPrefix + name);
}

bool IsDraft(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kDraftPrefix) && IsRandomName(name.substr(name.find('-') + 1));
}

absl::StatusOr<std::vector<fs::path>> StartDraft(const fs::path& draft) {
  const fs::path folder = draft.parent_path();
  KVTRAIN_ASSIGN(const std::vector<fs::path> earlier, Find(folder));
  if (earlier.size() == 1 && earlier.front() == folder) {
    return Invalid(folder.string(), " is a checkpoint; save to the folder that holds it");
  }
  KVTRAIN_ASSIGN(std::vector<fs::path> others, EntriesOf(folder));
  std::erase_if(others, [&](const fs::path& entry) { return !IsDraft(entry) || entry == draft; });
  std::error_code error;
  fs::create_directories(draft, error);
  if (error) return Cannot("make", draft, error);
  return others;
}

absl::Status Publish(const fs::path& draft, const Manifest& manifest) {
  std::error_code error;
  std::set<std::string> named;
  for (const PartFile& part : manifest.Files()) {
    if (!fs::exists(draft / part.name, error)) {
      return Invalid((draft / part.name).string(), " was written, but is not seen on this host; ",
                     "checkpoints need a file system that all hosts share");
    }
    named.insert(part.name);
  }
  // Files that the manifest does not list were left by servers that were lost during the save.
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(draft));
  for (const fs::path& entry : entries) {
    if (!named.contains(entry.filename())) fs::remove(entry, error);
  }
  const std::string text = manifest.ToText();
  KVTRAIN_TRY(OutputFile::Replace(draft / kManifestName, {{std::string_view(text)}}));

  const fs::path folder = draft.parent_path();
  KVTRAIN_ASSIGN(const std::vector<fs::path> earlier, Find(folder));
  uint64_t number = earlier.empty() ? 1 : CheckpointNumber(earlier.front()) + 1;
  while (fs::exists(fs::symlink_status(folder / CheckpointName(number), error))) ++number;
  const fs::path path = folder / CheckpointName(number);
  fs::rename(draft, path, error);
  if (error) return Cannot("make", path, error);
  KVTRAIN_TRY(SyncFolder(folder));
  // The folder may be new too. Its parent need not be readable.
  if (earlier.empty()) SyncFolder(folder / "..").IgnoreError();
  return absl::OkStatus();
}

absl::Status Prune(const fs::path& folder, size_t keep) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> all, Find(folder));
  const uint64_t best = BestNumber(folder);
  std::error_code ignored;
  for (size_t i = all.size(); i-- > keep;) {
    if (all[i] == folder || CheckpointNumber(all[i]) == best || fs::is_symlink(all[i], ignored)) {
      continue;
    }
    KVTRAIN_TRY(RemoveCheckpoint(all[i]));
  }
  return absl::OkStatus();
}

absl::Status MarkBest(const fs::path& folder, uint64_t number) {
  const fs::path mark = folder / kBestFile;
  std::error_code error;
  if (number == 0) {
    if (HasBestMark(folder)) fs::remove(mark, error);
    return error ? Cannot("remove", mark, error) : absl::OkStatus();
  }
  if (!HasBestMark(folder) && fs::exists(fs::symlink_status(mark, error))) {
    return Invalid(mark.string(), " was not written by kvtrain, and is in the way; move it");
  }
  const std::string text = CheckpointName(number) + "\n";
  return OutputFile::Replace(mark, {{std::string_view(text)}});
}

bool HasBestMark(const fs::path& folder) { return BestNumber(folder) != 0; }

std::optional<fs::path> FindBest(const fs::path& folder) {
  const uint64_t number = BestNumber(folder);
  fs::path path = folder / CheckpointName(number);
  if (number == 0 || !HasCheckpointFiles(path)) return std::nullopt;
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
    const absl::StatusOr<checkpoint::Manifest> manifest = checkpoint::Manifest::Read(path);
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
