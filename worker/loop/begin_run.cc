#include "worker/loop/begin_run.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/loop/gather_json.h"

namespace kvtrain::loop {
namespace {

constexpr const char* kBeginTag = "kvtrain/begin";

// Returns whether the run resumes, or an error if it can neither resume nor start anew.
absl::StatusOr<bool> InspectFolder(const LoopConfig& config, Trainable& trainable) {
  KVTRAIN_ASSIGN(const bool resumes, config.folder.WillResume());
  if (!resumes) {
    KVTRAIN_TRY(config.folder.CheckUsable(config.names));
    return false;
  }
  // This comes before the load, which could only complain of shapes that differ.
  KVTRAIN_ASSIGN(const RunRecord record, trainable.ReadRecord(config.folder.checkpoints()));
  KVTRAIN_TRY(config.settings.CheckCanResume(record.AllSettings(), config.names));
  return true;
}

// Gives every worker the leader's `decision`, or its error.
absl::StatusOr<bool> BroadcastDecision(KVStore& store, size_t leader,
                                       absl::StatusOr<bool> decision) {
  const nlohmann::json own = {{"value", decision.value_or(false)},
                              {"code", decision.status().code()},
                              {"message", std::string(decision.status().message())}};
  KVTRAIN_ASSIGN(const JsonEntries entries, AllGatherJson(store, kBeginTag, own));
  if (std::cmp_equal(store.rank(), leader)) return decision;
  const nlohmann::json& theirs = entries[leader];
  if (theirs.is_null()) return absl::UnavailableError("the leader was lost as the run began");
  KVTRAIN_TRY(
      absl::Status(theirs["code"].get<absl::StatusCode>(), theirs["message"].get<std::string>()));
  return theirs["value"].get<bool>();
}

void WarnOfChanges(const std::vector<std::string>& changes, Trainable& trainable) {
  for (const std::string& change : changes) trainable.Warn("since the checkpoint, " + change);
}

absl::StatusOr<Position> ResumeRun(const LoopConfig& config, size_t workers, bool leads,
                                   Trainable& trainable) {
  // If the newest checkpoint turns out to be damaged, this is an earlier one than was inspected.
  KVTRAIN_ASSIGN(const std::optional<RunRecord> record,
                 trainable.Load(config.folder.checkpoints(), LoadPurpose::kResume));
  if (!record) return absl::InternalError("the checkpoint has no record of its run");
  const nlohmann::json saved = record->AllSettings();
  KVTRAIN_TRY(config.settings.CheckCanResume(saved, config.names));
  KVTRAIN_ASSIGN(Position position,
                 ResumedPosition(record->position, config.data, config.length, workers,
                                 config.settings.HasSameValidation(saved)));
  position.history.monitor = config.monitor;
  config.folder.ForgetMissingBest(position.history);
  if (leads) WarnOfChanges(config.settings.ChangesOnResume(saved), trainable);
  return position;
}

absl::StatusOr<Position> StartNewRun(const LoopConfig& config, size_t workers, bool leads,
                                     Trainable& trainable) {
  if (!config.folder.init_from.empty()) {
    KVTRAIN_ASSIGN(const auto start, CheckpointToStartFrom(config.folder.init_from));
    KVTRAIN_ASSIGN(const std::optional<RunRecord> record,
                   trainable.Load(start, LoadPurpose::kInit));
    if (record && leads)
      WarnOfChanges(config.settings.ChangesOnInit(record->AllSettings()), trainable);
  }
  // An earlier run is removed last, when nothing can refuse this one any more.
  if (leads) KVTRAIN_TRY(config.folder.Clear());
  return Position::AtStart(workers, config.monitor);
}

}  // namespace

absl::StatusOr<Position> BeginRun(KVStore& store, const LoopConfig& config, size_t leader,
                                  Trainable& trainable) {
  const bool leads = std::cmp_equal(store.rank(), leader);
  KVTRAIN_ASSIGN(
      const bool resumes,
      BroadcastDecision(store, leader, leads ? InspectFolder(config, trainable) : false));
  return (resumes ? ResumeRun : StartNewRun)(config, store.num_workers(), leads, trainable);
}

}  // namespace kvtrain::loop
