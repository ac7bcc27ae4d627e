// What a run's workers do next, as a pure function of what they last did and of who is left.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kvstore/base/time.h"
#include "worker/roll_call/position.h"

namespace kvtrain::roll {

constexpr Duration kUsualStretch = std::chrono::milliseconds(250);

// The work of a run. All workers must agree on it.
struct Course {
  // In an epoch. There is a share for each rank, which others take over while it is away.
  std::vector<uint64_t> batches;
  uint64_t epochs = 0;
  // In steps, or 0 for never. With it, the run also saves after its last step.
  uint64_t checkpoint_every = 0;
  // About how long the workers train between roll calls.
  Duration stretch = kUsualStretch;
};

// kBegin, kSave and kReview are set again until their leader has finished them.
enum class Task : uint8_t {
  // The leader readies the job's folder. A resumed run skips it.
  kBegin,
  // Each takes a step for each batch of its stint.
  kTrain,
  // All save a checkpoint.
  kSave,
  // An epoch's batches are done: all evaluate, and the leader reports. After the last epoch it also
  // writes the results.
  kReview,
  // The run is over: saved on request, or complete.
  kStopped,
  kFinished,
};

// Consecutive batches of one share.
struct Stint {
  bool operator==(const Stint&) const = default;

  uint64_t share = 0;
  uint64_t first = 0;
  uint64_t count = 0;
};

struct Plan {
  // The lowest rank that is present.
  size_t Leader() const;
  // How many of the ranks below `rank` are present.
  size_t PresentBelow(size_t rank) const;
  // In kTrain: the epoch's batches that are done after this many of the stretch's steps.
  uint64_t BatchesAfter(uint64_t steps_taken) const;

  bool operator==(const Plan&) const = default;

  Task task = Task::kBegin;
  Position position;
  // These two are by rank.
  std::vector<uint8_t> present;
  std::vector<Stint> stints;
  // The longest stint.
  uint64_t steps = 0;
  // The latest estimate, or 0 before the first.
  double seconds_per_step = 0;
  // A worker has asked that the run be saved and stopped.
  bool stopping = false;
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
  uint64_t examples = 0;
  double seconds = 0;
  Traffic traffic{};
};

// What stands for the last plan at the first roll call.
Plan PlanBefore(Position start, bool resumed);

// `answers` is by rank, and at least one is present.
Plan NextPlan(const Course& course, const Plan& last, std::span<const Answer> answers);

}  // namespace kvtrain::roll
