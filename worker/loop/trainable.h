// What the training loop needs of a model and its data. `kvtrain train` implements it in
// worker/train, and Python's Trainer in python/kvtrain/torch/training.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/checkpoint/model_writer.h"
#include "worker/loop/plan.h"
#include "worker/loop/run_folder.h"
#include "worker/loop/run_record.h"

namespace kvtrain::loop {

// Names a batch of training data: the one at `index` in `shard`.
struct BatchId {
  uint64_t epoch = 0;
  Division division;
  size_t shard = 0;
  uint64_t index = 0;
};

// How far all workers together have come, for learning rate schedules.
struct RunProgress {
  // The index of the present epoch, and how much of it is done, in batches of the run's own size.
  uint64_t epoch = 0;
  uint64_t batches = 0;
  // The steps since the start of the run.
  uint64_t steps = 0;
};

struct SyncEvent {
  // The plan that is to be done next.
  const Plan& plan;
  const RunFolder& folder;
  RunProgress progress;
  // Steps may have been taken without this worker, so its parameters may be stale.
  bool missed_steps;
};

struct EpochFigures {
  // The learning rate of the epoch's last step.
  double lr = 0;
  std::optional<Evaluation> valid;
};

enum class LoadPurpose : uint8_t {
  // Go on with the run that saved the checkpoint.
  kResume,
  // Start a new run from its values and optimizer state.
  kInit,
  // Go back to the best epoch, to export it.
  kExport,
};

// All workers that are present get the same calls, unless a comment says otherwise, so the calls
// may use collectives. An error ends the loop, but for these: Save and Load are called again if the
// loss of a process cut them short (Unavailable), and the run goes on past a checkpoint that cannot
// be saved or a best epoch that cannot be loaded, unless the error is Cancelled.
class Trainable {
 public:
  virtual ~Trainable() = default;

  // Declares every key, before the first sync.
  virtual absl::Status SetUp() { return absl::OkStatus(); }
  // Called once the run's first values are in place, loaded or not.
  virtual absl::Status OnBegin() { return absl::OkStatus(); }
  virtual absl::Status OnSync(const SyncEvent& event) = 0;

  // Reads the batch for the next Step, and returns its number of examples. Returns 0 at the end of
  // a shard whose size is unknown. Workers get different numbers of these two calls.
  virtual absl::StatusOr<uint64_t> ReadBatch(const BatchId& id) = 0;
  // Trains on that batch, and returns the sum of its losses. See LoopConfig::idle_steps too.
  virtual absl::StatusOr<double> Step(const RunProgress& before, const RunProgress& after) = 0;
  // Called after the last step before a sync.
  virtual absl::Status FinishSteps() { return absl::OkStatus(); }
  // Validates, if there is data for it. Returns nothing, on all workers, if one was lost before it
  // had scored its part; the call is then made again.
  virtual absl::StatusOr<std::optional<EpochFigures>> EndEpoch(const Position& position,
                                                               const ValidationPart& part) = 0;

  // Adds a checkpoint, with `record` in its extra, to those of `folder`. With `in_background` it
  // calls KVStore::save_async, and the loop sees to the rest.
  virtual absl::Status Save(const RunFolder& folder, const RunRecord& record,
                            bool in_background) = 0;
  // Reads the record of the newest checkpoint without loading it. Only the leader gets this call.
  virtual absl::StatusOr<RunRecord> ReadRecord(const std::filesystem::path& checkpoints) = 0;
  // Returns the checkpoint's record. Only for kInit may it have none, being another program's.
  virtual absl::StatusOr<std::optional<RunRecord>> Load(const std::filesystem::path& path,
                                                        LoadPurpose purpose) = 0;
  // Adds the model's tensors and tables, which must last as long as this object. Only the leader
  // gets this call.
  virtual absl::Status Export(ModelWriter& model) = 0;
  // Follows Export, and may write report.html on that `epoch`. Its failure is only a warning.
  virtual absl::Status Report(const RunFolder& /*folder*/, const EpochResult& /*epoch*/) {
    return absl::OkStatus();
  }

  // Asked before each sync, and 0 if there has been none. After SIGTERM the worker leaves the run
  // if the others can go on without it. Otherwise, and after any other signal, all save and stop.
  virtual absl::StatusOr<int> CaughtSignal() = 0;
  // Only the leader gets this call.
  virtual void Warn(const std::string& warning) = 0;
};

}  // namespace kvtrain::loop
