#include "worker/loop/run_folder.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kvstore/base/shell_quoted.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "worker/report/run_results.h"

namespace kvtrain::loop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolderTag = "kvtrain/folder";

std::string ShellWord(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("/._-", letter);
  });
  return plain ? text : ShellQuoted(text);
}

}  // namespace

absl::Status RunFolder::AgreeOnPath(KVStore& store, bool rejoining) {
  const std::string own = fs::absolute(path);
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

bool RunFolder::WillResume() const { return resume && !ListCheckpoints(checkpoints()).empty(); }

absl::Status RunFolder::CheckUsable(const OptionNames& names) const {
  KVTRAIN_TRY(job_folder::CheckNoForeignFiles(path));
  std::error_code ignored;
  if (overwrite ||
      !(resume ? exists(path / job_folder::kSummary, ignored) : job_folder::HoldsRun(path))) {
    return absl::OkStatus();
  }
  const bool can_resume = !ListCheckpoints(checkpoints()).empty();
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
  const std::vector<fs::path> saved = ListCheckpoints(checkpoints());
  if (saved.empty()) return Invalid("there is no checkpoint in ", checkpoints().string());
  const uint64_t number = checkpoint::CheckpointNumber(saved.front());
  KVTRAIN_TRY(checkpoint::MarkBest(
      checkpoints(), position.IsNewBest() ? number : position.history.best_checkpoint));
  // The save has spared the former best, and has warned of any that cannot be removed.
  checkpoint::Prune(checkpoints(), keep).IgnoreError();
  return number;
}

void RunFolder::ForgetMissingBest(EpochHistory& history) const {
  std::error_code ignored;
  if (exists(checkpoints() / checkpoint::CheckpointName(history.best_checkpoint), ignored)) return;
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
                      ShellWord(fs::absolute(path / job_folder::kModel)));
}

fs::path CheckpointToStartFrom(const fs::path& path) {
  const fs::path inner = path / job_folder::kCheckpoints;
  std::error_code ignored;
  return is_directory(inner, ignored) ? checkpoint::FindBest(inner).value_or(inner) : path;
}

}  // namespace kvtrain::loop
