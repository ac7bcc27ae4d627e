#include "worker/loop/run_folder.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kvstore/base/shell_quoted.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "worker/report/run_results.h"

namespace kvtrain::loop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolderTag = "kvtrain/folder";

std::string ShellWord(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("/._-:", letter);
  });
  return plain ? text : ShellQuoted(text);
}

}  // namespace

absl::Status RunFolder::AgreeOnPath(KVStore& store, bool rejoining) {
  const std::string own = blob::Absolute(path);
  KVTRAIN_ASSIGN(const KVStore::Gathered paths,
                 rejoining ? store.last_gather(kFolderTag) : store.all_gather(kFolderTag, own));
  for (const std::optional<std::string>& theirs : paths) {
    if (!theirs) continue;
    if (follows_leader && *theirs != own) path = *theirs;
    break;
  }
  return absl::OkStatus();
}

fs::path RunFolder::checkpoints() const { return job_folder::CheckpointsOf(path); }

absl::StatusOr<bool> RunFolder::WillResume() const {
  if (!resume) return false;
  KVTRAIN_ASSIGN(const std::vector<fs::path> saved, checkpoint::Find(checkpoints()));
  return !saved.empty();
}

absl::Status RunFolder::CheckUsable(const OptionNames& names) const {
  KVTRAIN_TRY(job_folder::CheckNoForeignFiles(path));
  if (overwrite) return absl::OkStatus();
  KVTRAIN_ASSIGN(const std::vector<fs::path> saved, checkpoint::Find(checkpoints()));
  const bool can_resume = !saved.empty();
  KVTRAIN_ASSIGN(const bool has_summary, blob::Exists(path / job_folder::kSummary));
  if (!(resume ? has_summary : can_resume || job_folder::HoldsRun(path))) return absl::OkStatus();
  return Invalid(path.string(), " holds ",
                 resume ? "a finished run, and no checkpoint to resume from" : "another run",
                 "; choose a new ", names.job_dir, ", or pass ",
                 can_resume ? absl::StrCat(names.resume, " or ") : "", names.overwrite);
}

absl::Status RunFolder::Clear() const {
  if (overwrite) return job_folder::RemoveResults(path);
  return resume ? job_folder::SetAsideResults(path) : absl::OkStatus();
}

absl::StatusOr<uint64_t> RunFolder::RecordSave(const Position& position) const {
  KVTRAIN_ASSIGN(const std::vector<fs::path> saved, checkpoint::Find(checkpoints()));
  if (saved.empty()) return Invalid("there is no checkpoint in ", checkpoints().string());
  const uint64_t number = checkpoint::CheckpointNumber(saved.front());
  KVTRAIN_TRY(checkpoint::MarkBest(
      checkpoints(), position.IsNewBest() ? number : position.history.best_checkpoint));
  // The save has spared the former best, and has warned of any that cannot be removed.
  checkpoint::Prune(checkpoints(), keep).IgnoreError();
  return number;
}

absl::Status RunFolder::KeepBestMarked(const EpochHistory& history) const {
  return checkpoint::MarkBest(checkpoints(), history.best_checkpoint);
}

void RunFolder::ForgetMissingBest(EpochHistory& history) const {
  const fs::path best = checkpoints() / checkpoint::CheckpointName(history.best_checkpoint);
  if (blob::Exists(blob::IsRemote(best) ? best / checkpoint::kManifestName : best).value_or(true))
    return;
  history.best = {};
  history.best_checkpoint = 0;
}

std::optional<fs::path> RunFolder::BestToLoad(const EpochHistory& history) const {
  if (!history.BestIsEarlier()) return std::nullopt;
  return checkpoints() / checkpoint::CheckpointName(history.best_checkpoint);
}

std::string RunFolder::ExportAdvice(uint64_t checkpoint) const {
  if (checkpoint == 0) return "";
  return absl::StrCat("; the run is saved, and this writes its model: kvtrain checkpoint export ",
                      ShellWord(checkpoints() / checkpoint::CheckpointName(checkpoint)), " --out ",
                      ShellWord(blob::Absolute(path / job_folder::kModel)));
}

absl::StatusOr<fs::path> CheckpointToStartFrom(const fs::path& path) {
  const fs::path inner = path / job_folder::kCheckpoints;
  const absl::Status listed = blob::List(inner).status();
  if (listed.ok()) return checkpoint::FindBest(inner).value_or(inner);
  if (blob::IsRemote(path) && !absl::IsNotFound(listed)) return listed;
  return path;
}

}  // namespace kvtrain::loop
