#include "worker/loop/plan.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/portable.h"
#include "worker/loop/async_assignment.h"
#include "worker/loop/elastic_plan.h"
#include "worker/loop/stream_plan.h"

namespace kvtrain::loop {
namespace {

void AddTraffic(const Traffic& more, Position& position) {
  std::ranges::transform(position.traffic, more, position.traffic.begin(), std::plus());
}

// A shard's count advances only over batches with no gap before them. So if a worker is lost, the
// ranges that follow its own in the same shard are trained on again too.
void RecordBatches(const Plan& last, std::span<const WorkerStatus> statuses, Plan& next) {
  std::vector<size_t> ranks(statuses.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::sort(ranks, {}, [&](size_t rank) { return last.ranges[rank].first; });

  Position& position = next.position;
  uint64_t steps = 0;
  double seconds = 0;
  for (const size_t rank : ranks) {
    const BatchRange& range = last.ranges[rank];
    const WorkerStatus& status = statuses[rank];
    if (!status.finished) continue;
    if (status.shard_ended) next.shard_sizes[range.shard] = range.first + status.batches;
    if (status.batches == 0) continue;
    steps = std::max(steps, status.batches);
    seconds = std::max(seconds, status.seconds);
    if (position.batches[range.shard] != range.first) continue;
    position.batches[range.shard] += status.batches;
    position.losses[rank] = status.loss;
    position.epoch_examples += status.examples;
    position.examples += status.examples;
  }
  position.step += steps;
  position.seconds += seconds;
  if (steps > 0) next.seconds_per_step = seconds / static_cast<double>(steps);
}

void RecordEpoch(const RunSpec& spec, const PhaseResult& result, Plan& next) {
  Position& position = next.position;
  ++position.epoch;
  position.history.Add({position.epoch, position.step, position.MeanLoss(), result.valid});
  next.shard_sizes = spec.shard_sizes;
  position.batches.assign(spec.shard_sizes.size(), 0);
  std::ranges::fill(position.losses, 0);
  position.epoch_examples = position.first_example = position.batch_size = 0;
  next.owners.clear();
}

void RecordCheckpoint(const PhaseResult& result, double seconds, Plan& next) {
  if (result.in_background) return next.timer.BeginBackgroundSave(seconds);
  next.checkpoint = result.checkpoint;
  next.timer.AddSave(seconds, /*succeeded=*/result.checkpoint != 0);
  if (result.checkpoint == 0 || !next.position.IsNewBest()) return;
  EpochHistory& history = next.position.history;
  history.best = history.last;
  history.best_checkpoint = result.checkpoint;
}

bool IsPhaseDone(const Plan& last, std::span<const WorkerStatus> statuses) {
  if (last.phase == TrainPhase::kTrain) return true;
  if (last.Leader() == statuses.size() || !statuses[last.Leader()].finished) return false;
  // A worker that came too late for the load would lack its own part of the checkpoint.
  return last.phase != TrainPhase::kBegin ||
         std::ranges::all_of(statuses, [](const WorkerStatus& status) {
           return status.finished || !status.present;
         });
}

void RecordPhase(const RunSpec& spec, const Plan& last, std::span<const WorkerStatus> statuses,
                 const PhaseResult& result, Plan& next) {
  double seconds = 0;
  for (const WorkerStatus& status : statuses) {
    if (status.finished) seconds = std::max(seconds, status.seconds);
  }
  next.checkpoint = 0;
  if (result.background_seconds > 0) {
    next.timer.EndBackgroundSave(result.background_seconds, !result.background_failed);
  }
  if (last.phase == TrainPhase::kBegin) {
    next.position = result.start;
    next.shard_sizes = result.shard_sizes;
    AddTraffic(last.position.traffic, next.position);
  } else if (last.phase == TrainPhase::kTrain) {
    RecordBatches(last, statuses, next);
    if (spec.async) MeasureSpeeds(spec, statuses, next);
    next.timer.AddWork(seconds);
  } else if (last.phase == TrainPhase::kSave) {
    RecordCheckpoint(result, seconds, next);
  } else if (last.phase == TrainPhase::kEndEpoch) {
    RecordEpoch(spec, result, next);
    next.timer.AddWork(seconds);
  } else if (last.phase == TrainPhase::kExport) {
    next.summary = result.summary;
  }
}

bool IsTrainingOver(const RunSpec& spec, const Position& position) {
  return position.IsBetweenEpochs() &&
         (position.epoch >= spec.length.epochs || position.history.ShouldStopEarly(spec.length));
}

bool IsSaveDue(const RunSpec& spec, const Plan& last, const Plan& next) {
  if (last.phase == TrainPhase::kSave) return false;
  const Position& position = next.position;
  if (IsTrainingOver(spec, position) || position.IsNewBest()) return true;
  if (last.phase != TrainPhase::kTrain) return false;
  const uint64_t steps = position.step - last.position.step;
  return steps >= StepsToCheckpoint(spec, last.position) ||
         (next.saves_before_leave && !last.saves_before_leave) ||
         next.timer.IsDue(spec.min_save_interval);
}

// By shard, the batches of this epoch that are left and that a present worker can read.
std::vector<uint64_t> ReadableBatches(const RunSpec& spec, const Plan& plan) {
  std::vector<uint64_t> left(plan.shard_sizes.size());
  for (size_t shard = 0; shard < left.size(); ++shard) {
    if (spec.access != ShardAccess::kOwnerOnly || plan.present[shard] != 0)
      left[shard] = plan.BatchesLeft(shard);
  }
  return left;
}

// The phase that follows one that is done.
TrainPhase ChoosePhase(const RunSpec& spec, const Plan& last, const Plan& next) {
  if (last.phase == TrainPhase::kStopped || last.phase == TrainPhase::kFinished) return last.phase;
  if (last.phase == TrainPhase::kExport) return TrainPhase::kFinished;
  if (last.phase == TrainPhase::kSave && last.stopping) return TrainPhase::kStopped;
  if (next.stopping || IsSaveDue(spec, last, next)) return TrainPhase::kSave;
  if (IsTrainingOver(spec, next.position)) return TrainPhase::kExport;
  return std::ranges::max(ReadableBatches(spec, next)) == 0 ? TrainPhase::kEndEpoch
                                                            : TrainPhase::kTrain;
}

uint64_t StepsUntilSync(const RunSpec& spec, const Plan& plan, std::span<const uint64_t> left) {
  const uint64_t even =
      DivideRoundingUp(std::accumulate(left.begin(), left.end(), uint64_t{0}),
                       static_cast<uint64_t>(std::ranges::count(plan.present, 1)));
  const double timely =
      plan.seconds_per_step > 0 ? Seconds(spec.sync_interval) / plan.seconds_per_step : 1;
  auto steps = static_cast<uint64_t>(std::clamp(timely, 1.0, static_cast<double>(even)));
  steps = std::min(steps, StepsToCheckpoint(spec, plan.position));
  // A worker that is about to finish its shard should help the others rather than wait for them.
  for (const size_t rank : plan.PresentRanks()) {
    const size_t shard = plan.OwnShard(rank);
    if (shard < left.size() && left[shard] > 0 && left[shard] + 1 < even) {
      steps = std::min(steps, left[shard]);
    }
  }
  return steps;
}

// Each worker keeps to its own shard while that lasts, since a stream is slow to enter halfway.
void AssignEvenly(const RunSpec& spec, Plan& plan) {
  std::vector<uint64_t> left = ReadableBatches(spec, plan);
  const uint64_t steps = StepsUntilSync(spec, plan, left);
  const auto assign = [&](size_t rank, size_t shard) {
    const uint64_t count = std::min(steps, left[shard]);
    plan.ranges[rank] = {shard, plan.shard_sizes[shard] - left[shard], count};
    plan.steps = std::max(plan.steps, count);
    // A second range in a shard of unknown size might lie beyond its end.
    left[shard] = plan.shard_sizes[shard] == kUnknownSize ? 0 : left[shard] - count;
  };
  const size_t workers = plan.present.size();
  for (const size_t rank : plan.PresentRanks()) {
    if (plan.OwnShard(rank) < left.size()) assign(rank, plan.OwnShard(rank));
  }
  if (spec.access == ShardAccess::kOwnerOnly) return;
  for (size_t rank = 0, shard = 0; rank < workers; ++rank) {
    while (shard < left.size() && left[shard] == 0) ++shard;
    if (shard == left.size()) return;
    if (plan.present[rank] != 0 && plan.ranges[rank].count == 0) assign(rank, shard);
  }
}

}  // namespace

size_t Plan::Leader() const { return std::ranges::find(present, 1) - present.begin(); }

size_t Plan::OwnShard(size_t rank) const {
  return owners.empty() ? rank : std::ranges::find(owners, rank) - owners.begin();
}

std::vector<size_t> Plan::PresentRanks() const {
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < present.size(); ++rank) {
    if (present[rank] != 0) ranks.push_back(rank);
  }
  return ranks;
}

uint64_t Plan::BatchesAfter(size_t rank, uint64_t steps_taken) const {
  uint64_t done = std::accumulate(position.batches.begin(), position.batches.end(), uint64_t{0});
  const double own = seconds_per_batch[rank];
  for (size_t other = 0; other < ranges.size(); ++other) {
    const double theirs = seconds_per_batch[other];
    const double ratio = own > 0 && theirs > 0 ? own / theirs : 1;
    done += std::min(ranges[other].count,
                     static_cast<uint64_t>(ratio * static_cast<double>(steps_taken)));
  }
  return done;
}

ValidationPart Plan::ValidationPartOf(size_t rank) const {
  double speeds = 0;
  double measured = 0;
  for (size_t other = 0; other < present.size(); ++other) {
    if (present[other] == 0 || seconds_per_batch[other] == 0) continue;
    speeds += 1 / seconds_per_batch[other];
    ++measured;
  }
  ValidationPart part;
  for (size_t other = 0; other < present.size(); ++other) {
    // A worker with less than half of the mean speed would keep the others waiting.
    if (present[other] == 0 || seconds_per_batch[other] * speeds > 2 * measured) continue;
    if (other == rank) part.index = part.count;
    ++part.count;
  }
  return part;
}

bool SavesInBackground(const RunSpec& spec, const Plan& plan) {
  return !plan.stopping && !plan.stream.has_ended && !IsTrainingOver(spec, plan.position) &&
         !plan.position.IsNewBest();
}

uint64_t StepsToCheckpoint(const RunSpec& spec, const Position& position) {
  const uint64_t every = spec.checkpoint_every;
  return every == 0 ? std::numeric_limits<uint64_t>::max() : every - position.step % every;
}

Plan InitialPlan(const RunSpec& spec) {
  const size_t workers = spec.shard_sizes.size();
  return {.position = Position::AtStart(workers),
          .shard_sizes = spec.shard_sizes,
          .present = std::vector<uint8_t>(workers),
          .ranges = std::vector<BatchRange>(workers),
          .seconds_per_batch = std::vector<double>(workers)};
}

Plan NextPlan(const RunSpec& spec, const Plan& last, std::span<const WorkerStatus> statuses,
              const PhaseResult& result) {
  Plan next = last;
  std::ranges::fill(next.ranges, BatchRange());
  next.steps = 0;
  for (size_t rank = 0; rank < statuses.size(); ++rank) {
    next.present[rank] = statuses[rank].present ? 1 : 0;
  }
  GrantStopWishes(spec, last, statuses, next);
  const bool done = IsPhaseDone(last, statuses);
  if (done) RecordPhase(spec, last, statuses, result, next);
  for (const WorkerStatus& status : statuses) AddTraffic(status.traffic, next.position);
  if (spec.length.is_endless()) {
    AdvanceStream(last, statuses, done ? &result : nullptr, next);
  } else {
    // With only the export left, finishing keeps more than stopping would.
    if (IsTrainingOver(spec, next.position)) next.stopping = false;
    if (done) next.phase = ChoosePhase(spec, last, next);
  }
  if (next.phase != TrainPhase::kTrain) return next;
  if (!spec.length.is_endless()) DivideAmongPresent(spec, next);
  if (!AssignBySpeed(spec, last, next)) AssignEvenly(spec, next);
  return next;
}

}  // namespace kvtrain::loop
