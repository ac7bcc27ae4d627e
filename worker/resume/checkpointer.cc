#include "worker/resume/checkpointer.h"

#include <optional>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/resume/origin.h"

namespace kvtrain {

Checkpointer::Checkpointer(const TrainOptions& options, const Data& data, RunIdentity identity,
                           KVStore& store, RunningStatistics& statistics)
    : options_(options),
      store_(store),
      statistics_(statistics),
      run_{.identity = std::move(identity),
           .inherits = data.inherits,
           .description = DescribeModel(options.recipe, data)} {}

absl::StatusOr<roll::Plan> Checkpointer::Start(std::vector<std::string>& changes) {
  KVTRAIN_ASSIGN(const Origin origin, Origin::Find(options_));
  if (origin.kind == Origin::Kind::kOwnCheckpoint && origin.run) {
    // Before the load, which could only tell of shapes that differ.
    KVTRAIN_ASSIGN(changes, run_.identity.ChangesSince(origin.run->identity));
    return Resume();
  }
  if (origin.kind == Origin::Kind::kOtherCheckpoint) {
    KVTRAIN_TRY(Within("--init-from", store_.load(options_.init_from).status()));
    KVTRAIN_TRY(store_.drop_residuals());
    if (origin.run) KVTRAIN_TRY(statistics_.Assign(origin.run->mean_statistics));
  }
  return roll::PlanBefore(roll::Position::AtStart(store_.num_workers()), /*resumed=*/false);
}

// If the newest checkpoint turns out to be damaged, this is an earlier one than Origin saw.
absl::StatusOr<roll::Plan> Checkpointer::Resume() {
  KVTRAIN_ASSIGN(const std::string extra, store_.load(options_.checkpoints));
  KVTRAIN_ASSIGN(const std::optional<SavedRun> saved, SavedRun::FromJson(extra));
  if (!saved) return Invalid("--resume: the checkpoint was not saved by `kvtrain train`");
  KVTRAIN_TRY(run_.identity.ChangesSince(saved->identity).status());
  KVTRAIN_ASSIGN(const bool restored, statistics_.Restore(saved->own_statistics));
  if (!restored) KVTRAIN_TRY(statistics_.Assign(saved->mean_statistics));
  return roll::PlanBefore(saved->position, /*resumed=*/true);
}

absl::Status Checkpointer::Save(const roll::Position& position) {
  run_.position = position;
  run_.own_statistics = statistics_.Save();
  KVTRAIN_ASSIGN(run_.mean_statistics, statistics_.Mean());
  return store_.save(options_.checkpoints, {.extra = run_.ToJson()});
}

}  // namespace kvtrain
