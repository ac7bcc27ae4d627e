#include "worker/loop/checkpoints.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/job/job_folder.h"

namespace kvtrain::roll {
namespace {

std::string ShellWord(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("/._-", letter);
  });
  return plain ? text : absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

// Back to before the last epoch's validation, so that it is made again.
void ReopenLastEpoch(const RunSpec& course, Position& position) {
  --position.epoch;
  position.batches = course.batches;
  position.losses[0] = position.history.last.train_loss;
  position.epoch_examples = 1;
}

}  // namespace

absl::StatusOr<uint64_t> RecordSave(const std::filesystem::path& folder, const Position& position,
                                    size_t keep) {
  const std::vector<std::filesystem::path> saved = ListCheckpoints(folder);
  if (saved.empty()) return Invalid("there is no checkpoint in ", folder.string());
  const uint64_t number = checkpoint::CheckpointNumber(saved.front());
  const uint64_t best = position.IsNewBest() ? number : position.history.best_checkpoint;
  if (const absl::Status marked = checkpoint::MarkBest(folder, best); !marked.ok())
    return Invalid(marked.message());
  // The save has spared the former best, and has warned of any that cannot be removed.
  checkpoint::Prune(folder, keep).IgnoreError();
  return number;
}

absl::StatusOr<Position> ResumedPosition(const std::filesystem::path& folder, const RunSpec& course,
                                         Position saved, bool same_validation) {
  EpochHistory& history = saved.history;
  // Runs that kept no history saved no figures with which to end between epochs.
  const bool has_figures = saved.IsBetweenEpochs() && history.last.epoch == saved.epoch;
  if (const uint64_t reached = saved.epoch + (has_figures ? 0 : 1);
      reached > course.length.epochs) {
    return Invalid("the run is in epoch ", reached, ", so it cannot end after ",
                   course.length.epochs);
  }
  if (!std::ranges::equal(saved.batches, course.batches, std::less_equal()))
    return Invalid("the run has had more batches in this epoch than the data holds");

  std::error_code ignored;
  if (!same_validation) {
    if (has_figures && saved.epoch > 0) ReopenLastEpoch(course, saved);
    history = {};
  } else if (!exists(folder / checkpoint::CheckpointName(history.best_checkpoint), ignored)) {
    history.best = {};
    history.best_checkpoint = 0;
  }
  return saved;
}

std::optional<std::filesystem::path> BestToLoad(const std::filesystem::path& folder,
                                                const Plan& plan) {
  const EpochHistory& history = plan.position.history;
  if (!history.BestIsEarlier()) return std::nullopt;
  return folder / checkpoint::CheckpointName(history.best_checkpoint);
}

std::string ExportAdvice(const std::filesystem::path& folder, const Plan& plan, bool of_best) {
  const uint64_t number = of_best ? plan.position.history.best_checkpoint : plan.checkpoint;
  if (number == 0) return "";
  return absl::StrCat("; the run is saved, and this writes its model: kvtrain checkpoint export ",
                      ShellWord(folder / checkpoint::CheckpointName(number)), " --out ",
                      ShellWord(folder.parent_path() / job_folder::kModel));
}

std::filesystem::path CheckpointToStartFrom(const std::filesystem::path& path) {
  const std::filesystem::path inner = path / job_folder::kCheckpoints;
  std::error_code ignored;
  return is_directory(inner, ignored) ? checkpoint::FindBest(inner).value_or(inner) : path;
}

}  // namespace kvtrain::roll
