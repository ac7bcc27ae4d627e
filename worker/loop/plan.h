// Decides what a run's workers do next. Workers alternate between doing a plan and syncing, where
// each reports what it did. The next plan is a pure function of the last one and of those reports,
// so every worker computes the same.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvstore/base/time.h"
#include "worker/loop/data_spec.h"
#include "worker/loop/save_timer.h"
#include "worker/metrics/position.h"

namespace kvtrain::loop {

constexpr Duration kDefaultSyncInterval = std::chrono::milliseconds(250);

// What a run needs in order to divide its data again whenever its workers change.
struct Elasticity {
  DataSpec data;
  // The examples of a step are to stay those of this many of the run's own batches.
  size_t starting_workers = 1;
};

// The work of a run. All workers must agree on it.
struct RunSpec {
  // By rank, the batches in an epoch.
  std::vector<uint64_t> shard_sizes;
  RunLength length;
  // In steps. With 0 the run saves only by the clock, after each best epoch and at its end.
  uint64_t checkpoint_every = 0;
  // About how long the workers train between two syncs.
  Duration sync_interval = kDefaultSyncInterval;
  Duration min_save_interval = kMinSaveInterval;
  // No worker waits for another's steps, so each gets batches according to its speed.
  bool async = false;
  ShardAccess access = ShardAccess::kRandom;
  // Workers may leave while this many stay. Otherwise the run stops.
  size_t min_to_stay = SIZE_MAX;
  // With fewer than this many, the job waits for replacements.
  size_t min_workers = 1;
  std::optional<Elasticity> elastic;
};

// kBegin is repeated until all workers have finished it, and kSave, kEndEpoch and kExport until
// their leader has.
enum class TrainPhase : uint8_t {
  // All load the checkpoint that the run starts from, if any, and the leader prepares the folder.
  kBegin,
  // Each takes a step for each batch in its range.
  kTrain,
  // All save a checkpoint.
  kSave,
  // The epoch's batches are done: the workers validate, and the leader reports.
  kEndEpoch,
  // All load the best epoch, if that was an earlier one, and the leader writes the results.
  kExport,
  // The run is over: saved on request, or complete.
  kStopped,
  kFinished,
  // Only in a run that follows a stream. The leader looks for a segment, and then all read it.
  kPoll,
  kRead,
};

// Consecutive batches of one shard.
struct BatchRange {
  uint64_t shard = 0;
  uint64_t first = 0;
  uint64_t count = 0;
  // Unless it is 0, the worker leaves the batches that it cannot do within this time.
  double seconds = 0;
};

// The validation data is divided into `count` equal parts.
struct ValidationPart {
  // The part that a worker scores. A slow asynchronous worker gets none.
  std::optional<size_t> index;
  size_t count = 0;
};

// How far a run that follows a stream has come with it.
struct StreamState {
  // The Stream's own description of the present segment.
  std::string segment;
  bool has_ended = false;
  // The step of the newest checkpoint, once that is known to be committed, and else -1.
  int64_t published_step = -1;
};

struct Plan {
  // The lowest rank that is present.
  size_t Leader() const;
  // The shard that `rank` reads before it helps with others. It may be beyond the last.
  size_t OwnShard(size_t rank) const;
  std::vector<size_t> PresentRanks() const;
  uint64_t BatchesLeft(size_t shard) const { return shard_sizes[shard] - position.batches[shard]; }
  // In kTrain: about how many of the epoch's batches are done once `rank` has taken this many of
  // the plan's steps. It is exact unless the run is asynchronous or a stream ends.
  uint64_t BatchesAfter(size_t rank, uint64_t steps_taken) const;
  ValidationPart ValidationPartOf(size_t rank) const;

  TrainPhase phase = TrainPhase::kBegin;
  Position position;
  // The batches in each of this epoch's shards. A run that has resumed on another number of
  // workers may have to finish its epoch with the shards that it had.
  std::vector<uint64_t> shard_sizes;
  // By shard, the rank whose own it is. If it is empty, each rank has the shard of its number.
  std::vector<size_t> owners;
  // These two are by rank. A worker that finds itself not present is to leave the job.
  std::vector<uint8_t> present;
  std::vector<BatchRange> ranges;
  // The length of the longest range.
  uint64_t steps = 0;
  // The latest estimate, or 0 before the first.
  double seconds_per_step = 0;
  // The run is to be saved and stopped.
  bool stopping = false;
  // A worker that the job cannot spare is about to leave, and a checkpoint comes first.
  bool saves_before_leave = false;

  SaveTimer timer;
  // The number of the checkpoint that the phase before this one saved, or 0.
  uint64_t checkpoint = 0;
  // In kFinished: the text of summary.json.
  std::string summary;

  // In an asynchronous run: each rank's time for a batch, or 0 where that is unknown, and how long
  // the busiest worker waits at a sync.
  std::vector<double> seconds_per_batch;
  double sync_seconds = 0;

  StreamState stream;
};

enum class StopWish : uint8_t {
  kNone,
  // The worker has to go, but waits a moment for the others' signals: a signal to the whole job
  // does not reach all workers at once.
  kLeaveSoon,
  kLeave,
  // The whole run is to be saved and stopped.
  kStop,
};

// What a worker reports at a sync.
struct WorkerStatus {
  bool present = false;
  // It has done its part of the last plan. A worker that has just entered the job has not.
  bool finished = false;
  StopWish wish = StopWish::kNone;
  // Its shard, whose size was unknown, has no more batches.
  bool shard_ended = false;
  // The sum of its losses in the whole epoch, so that the rounding does not depend on the syncs.
  double loss = 0;
  // The rest counts from the last sync.
  uint64_t batches = 0;
  uint64_t examples = 0;
  double seconds = 0;
  // The part of `seconds` in which it was not waiting for the others.
  double busy_seconds = 0;
  Traffic traffic{};
};

// What came of a phase, as its leader reports it.
struct PhaseResult {
  // From kBegin: where the run starts, and the sizes of that epoch's shards.
  Position start;
  std::vector<uint64_t> shard_sizes;
  // From kSave: the checkpoint's number, or 0 if the save failed or goes on in the background.
  uint64_t checkpoint = 0;
  bool in_background = false;
  // From any phase in which a background save has ended: how long that took, and else 0.
  double background_seconds = 0;
  bool background_failed = false;
  // The step of that save if it has succeeded, and else -1.
  int64_t background_step = -1;
  // From kPoll: a segment, whose shards are in `shard_sizes` and `batch_size`; or the stream's end;
  // or that it is time to publish.
  std::string segment;
  uint64_t batch_size = 0;
  bool stream_ended = false;
  bool publishes = false;
  // From kEndEpoch.
  std::optional<Evaluation> valid;
  // From kExport.
  std::string summary;
};

// In kSave: whether training goes on while the files are written. It does unless the run needs
// this very checkpoint: to stop, to end, or as its best epoch's.
bool SavesInBackground(const RunSpec& spec, const Plan& plan);

// The steps from `position` to the next multiple of `checkpoint_every`.
uint64_t StepsToCheckpoint(const RunSpec& spec, const Position& position);

// Stands for the last plan at a run's first sync.
Plan InitialPlan(const RunSpec& spec);

// `statuses` is by rank, and at least one worker is present. `result` counts only if the last
// plan's leader has finished.
Plan NextPlan(const RunSpec& spec, const Plan& last, std::span<const WorkerStatus> statuses,
              const PhaseResult& result);

}  // namespace kvtrain::loop
