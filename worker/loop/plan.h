// What a run's workers do next, as a pure function of what they last did and of who is left.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/base/time.h"
#include "worker/loop/save_timer.h"
#include "worker/metrics/position.h"

namespace kvtrain::roll {

constexpr Duration kUsualStretch = std::chrono::milliseconds(250);

// The work of a run. All workers must agree on it.
struct RunSpec {
  // In an epoch. There is a share for each rank, which others take over while it is away.
  std::vector<uint64_t> batches;
  RunLength length;
  // In steps, or 0 for only when the run would save anyway.
  uint64_t checkpoint_every = 0;
  // About how long the workers train between roll calls.
  Duration stretch = kUsualStretch;
  // Whether the run has a folder to save to: by the clock, after each best epoch and at the end.
  bool saves = false;
  Duration min_save_interval = kMinSaveInterval;
  // No worker waits for another's steps, so each is dealt batches by its pace.
  bool async = false;
  // To begin in the middle of a share, a worker must read all that comes before.
  bool streamed = false;
};

// kBegin is set again until all have finished it, and kSave, kEndEpoch and kExport until their
// leader has.
enum class TrainPhase : uint8_t {
  // All load the checkpoint that the run starts from, if any, and the leader readies the folder.
  kBegin,
  // Each takes a step for each batch of its stint.
  kTrain,
  // All save a checkpoint.
  kSave,
  // An epoch's batches are done: the workers validate, and the leader reports.
  kEndEpoch,
  // Training is over: all load the best epoch, if that was an earlier one, and the leader writes
  // the results.
  kExport,
  // The run is over: saved on request, or complete.
  kStopped,
  kFinished,
};

// Consecutive batches of one share.
struct BatchRange {
  bool operator==(const BatchRange&) const = default;

  uint64_t share = 0;
  uint64_t first = 0;
  uint64_t count = 0;
  // Unless it is 0, the worker leaves the batches that it cannot do within this time.
  double seconds = 0;
};

// One of the equal parts into which work is divided.
struct Part {
  size_t index = 0;
  size_t count = 1;
};

struct Plan {
  // The lowest rank that is present.
  size_t Leader() const;
  // In kTrain: about how many of the epoch's batches are done once `rank` has taken this many of
  // the stretch's steps. It is exact unless the run is asynchronous.
  uint64_t BatchesAfter(size_t rank, uint64_t steps_taken) const;
  // In kEndEpoch: the validation data that `rank` scores. A slow asynchronous worker gets none.
  std::optional<Part> ValidationPart(size_t rank) const;

  bool operator==(const Plan&) const = default;

  TrainPhase task = TrainPhase::kBegin;
  Position position;
  // These two are by rank.
  std::vector<uint8_t> present;
  std::vector<BatchRange> stints;
  // The longest stint.
  uint64_t steps = 0;
  // The latest estimate, or 0 before the first.
  double seconds_per_step = 0;
  // A worker has asked that the run be saved and stopped.
  bool stopping = false;

  SaveTimer timer = {};
  // The number of the checkpoint that the task before this one saved, or 0.
  uint64_t checkpoint = 0;

  // In an asynchronous run: by rank, the seconds that a batch takes, or 0 where that is unknown,
  // and how long the busiest worker waits in a stretch.
  std::vector<double> paces = {};
  double lag = 0;
};

// What a worker says at a roll call.
struct Answer {
  bool present = false;
  // It has done its part of the last plan. A newcomer has not.
  bool finished = false;
  bool asks_to_stop = false;
  // Its sum in this epoch, so that the rounding does not depend on where stretches end.
  double loss = 0;
  // Since the last roll call.
  uint64_t batches = 0;
  uint64_t examples = 0;
  double seconds = 0;
  // Those in which it did not wait for the roll call.
  double busy_seconds = 0;
  Traffic traffic{};
};

// What came of a task, as its leader tells it.
struct Outcome {
  // Of kBegin: where the run starts.
  Position start;
  // Of kSave: the checkpoint's number, or 0 if the save failed.
  uint64_t checkpoint = 0;
  // Of kEndEpoch.
  std::optional<Evaluation> valid = {};
};

// The most steps that a stretch from `position` may have, if it is to end at `checkpoint_every`.
uint64_t StepsToCheckpoint(const RunSpec& course, const Position& position);

// What stands for the last plan at the first roll call.
Plan PlanBefore(size_t workers);

// `answers` is by rank, and at least one is present. `outcome` counts only if the last plan's
// leader has finished.
Plan NextPlan(const RunSpec& course, const Plan& last, std::span<const Answer> answers,
              const Outcome& outcome);

}  // namespace kvtrain::roll
