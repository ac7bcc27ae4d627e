#include "worker/train/checkpointer.h"

#include <optional>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/loop/checkpoints.h"
#include "worker/train/origin.h"

namespace kvtrain {

Checkpointer::Checkpointer(const TrainOptions& options, const Data& data, RunIdentity identity,
                           KVStore& store, RunningStatistics& statistics)
    : options_(options),
      store_(store),
      statistics_(statistics),
      run_{.identity = std::move(identity),
           .inherits = data.inherits,
           .held_out = data.held_out,
           .length = options.length(),
           .description = DescribeModel(options.recipe, data)} {}

absl::StatusOr<Checkpointer::Beginning> Checkpointer::Begin(const roll::RunSpec& course) {
  KVTRAIN_ASSIGN(const Origin origin, Origin::Find(options_));
  if (const SavedRun* own = origin.own_run()) {
    // Before the load, which could only tell of shapes that differ.
    KVTRAIN_TRY(run_.identity.ChangesSince(own->identity).status());
    return Resume(course);
  }
  Beginning beginning{roll::Position::AtStart(store_.num_workers())};
  if (origin.kind != Origin::Kind::kOtherCheckpoint) return beginning;
  KVTRAIN_TRY(Within("--init-from", store_.load(options_.init_from).status()));
  KVTRAIN_TRY(store_.drop_residuals());
  if (origin.run) {
    KVTRAIN_TRY(statistics_.Assign(origin.run->mean_statistics));
    beginning.changes = run_.identity.TrainingChangesSince(origin.run->identity);
  }
  return beginning;
}

absl::StatusOr<SavedRun> Checkpointer::LoadOwn(const std::string& path) {
  KVTRAIN_ASSIGN(const std::string extra, store_.load(path));
  KVTRAIN_ASSIGN(std::optional<SavedRun> saved, SavedRun::FromJson(extra));
  if (!saved) return Invalid("the checkpoint in ", path, " was not saved by `kvtrain train`");
  return *std::move(saved);
}

// If the newest checkpoint turns out to be damaged, this is an earlier one than Origin saw.
absl::StatusOr<Checkpointer::Beginning> Checkpointer::Resume(const roll::RunSpec& course) {
  KVTRAIN_ASSIGN(const SavedRun saved, LoadOwn(options_.checkpoints));
  Beginning beginning{.resumed = true};
  KVTRAIN_ASSIGN(beginning.changes, run_.identity.ChangesSince(saved.identity));
  KVTRAIN_ASSIGN(beginning.position,
                 roll::ResumedPosition(options_.checkpoints, course, saved.position,
                                       run_.identity.HasValidationOf(saved.identity)));
  KVTRAIN_ASSIGN(const bool restored, statistics_.Restore(saved.own_statistics));
  if (!restored) KVTRAIN_TRY(statistics_.Assign(saved.mean_statistics));
  return beginning;
}

absl::StatusOr<uint64_t> Checkpointer::Save(const roll::Position& position, bool leads) {
  run_.position = position;
  run_.own_statistics = statistics_.Save();
  KVTRAIN_ASSIGN(run_.mean_statistics, statistics_.Mean());
  const SaveOptions options{.extra = run_.ToJson()};
  KVTRAIN_TRY(store_.save(options_.checkpoints, options));
  if (!leads) return 0;
  return roll::RecordSave(options_.checkpoints, position, options.keep);
}

absl::Status Checkpointer::Rewind(const std::string& checkpoint) {
  KVTRAIN_ASSIGN(const SavedRun saved, LoadOwn(checkpoint));
  return statistics_.Assign(saved.mean_statistics);
}

}  // namespace kvtrain
