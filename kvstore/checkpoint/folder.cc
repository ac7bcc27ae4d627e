#include "kvstore/checkpoint/folder.h"

#include <functional>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/format/manifest.h"
#include "kvstore/checkpoint/format/worker_file.h"
#include "kvstore/files/output_file.h"

namespace kvtrain {
namespace checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDraftPrefix = ".draft-";

std::string CheckpointName(uint64_t number) {
  return absl::StrCat("checkpoint-", absl::Dec(number, absl::kZeroPad6));
}

// 0 for a name that kvtrain would not give.
uint64_t CheckpointNumber(const fs::path& path) {
  const std::string name = path.filename();
  uint64_t number = 0;
  const bool ours = absl::SimpleAtoi(name.substr(name.find('-') + 1), &number);
  return ours && name == CheckpointName(number) ? number : 0;
}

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

}  // namespace

absl::StatusOr<std::vector<fs::path>> Find(const fs::path& folder) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(folder));
  std::map<uint64_t, fs::path, std::greater<>> numbered;
  bool has_own_files = false;
  for (const fs::path& entry : entries) {
    if (const uint64_t number = CheckpointNumber(entry)) numbered[number] = entry;
    has_own_files |=
        entry.filename().string().starts_with("partition-") && entry.extension() == ".safetensors";
  }
  if (numbered.empty() && has_own_files) return std::vector{folder};
  std::vector<fs::path> newest_first;
  newest_first.reserve(numbered.size());
  for (const auto& [number, path] : numbered) newest_first.push_back(path);
  return newest_first;
}

fs::path DraftIn(const fs::path& folder, const std::string& name) {
  return folder / (kDraftPrefix + name);
}

bool IsDraft(const fs::path& path) { return path.filename().string().starts_with(kDraftPrefix); }

absl::Status StartDraft(const fs::path& draft) {
  const fs::path folder = draft.parent_path();
  KVTRAIN_ASSIGN(const std::vector<fs::path> earlier, Find(folder));
  if (earlier.size() == 1 && earlier.front() == folder) {
    return Invalid(folder.string(), " is a checkpoint; save to the folder that holds it");
  }
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(folder));
  std::error_code error;
  for (const fs::path& entry : entries) {
    if (IsDraft(entry) && entry != draft) fs::remove_all(entry, error);
  }
  fs::create_directories(draft, error);
  return error ? Cannot("make", draft, error) : absl::OkStatus();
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
  // Receipts, and the first attempts of servers that were lost.
  KVTRAIN_ASSIGN(const std::vector<fs::path> entries, EntriesOf(draft));
  for (const fs::path& entry : entries) {
    if (!named.contains(entry.filename())) fs::remove(entry, error);
  }
  const std::string text = manifest.ToText();
  KVTRAIN_TRY(OutputFile::Replace(draft / kManifestName, {{std::string_view(text)}}));

  const fs::path folder = draft.parent_path();
  KVTRAIN_ASSIGN(const std::vector<fs::path> earlier, Find(folder));
  const fs::path path =
      folder / CheckpointName(earlier.empty() ? 1 : CheckpointNumber(earlier.front()) + 1);
  fs::rename(draft, path, error);
  if (error) return Cannot("make", path, error);
  KVTRAIN_TRY(SyncFolder(folder));
  // The folder may be new too. Its parent need not be readable.
  if (earlier.empty()) SyncFolder(folder / "..").IgnoreError();
  return absl::OkStatus();
}

absl::Status Prune(const fs::path& folder, size_t keep) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> all, Find(folder));
  for (size_t i = keep; i < all.size(); ++i) {
    // One that is half removed must not pass for a checkpoint.
    const fs::path doomed = DraftIn(folder, RandomName());
    std::error_code error;
    fs::rename(all[i], doomed, error);
    if (!error) fs::remove_all(doomed, error);
    if (error) return Cannot("remove", all[i], error);
  }
  return absl::OkStatus();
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
