#include "worker/loop/plan.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/portable.h"
#include "worker/loop/async_dealing.h"

namespace kvtrain::roll {
namespace {

void AddTraffic(const Traffic& more, Position& position) {
  std::ranges::transform(position.traffic, more, position.traffic.begin(), std::plus());
}

// A share's count passes only batches with no gap before them. So the work of those who followed a
// lost worker in one share is done again too.
void CreditStints(const Plan& last, std::span<const Answer> answers, Plan& next) {
  std::vector<size_t> ranks(answers.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::sort(ranks, {}, [&](size_t rank) { return last.stints[rank].first; });

  Position& position = next.position;
  uint64_t steps = 0;
  double seconds = 0;
  for (const size_t rank : ranks) {
    const BatchRange& stint = last.stints[rank];
    const Answer& answer = answers[rank];
    if (!answer.finished || answer.batches == 0) continue;
    steps = std::max(steps, answer.batches);
    seconds = std::max(seconds, answer.seconds);
    if (position.batches[stint.share] != stint.first) continue;
    position.batches[stint.share] += answer.batches;
    position.losses[rank] = answer.loss;
    position.epoch_examples += answer.examples;
    position.examples += answer.examples;
  }
  position.step += steps;
  position.seconds += seconds;
  if (steps > 0) next.seconds_per_step = seconds / static_cast<double>(steps);
}

void CloseEpoch(const Outcome& outcome, Position& position) {
  ++position.epoch;
  position.history.Add({position.epoch, position.step, position.MeanLoss(), outcome.valid});
  std::ranges::fill(position.batches, 0);
  std::ranges::fill(position.losses, 0);
  position.epoch_examples = 0;
}

void CreditSave(const Outcome& outcome, double seconds, Plan& next) {
  next.checkpoint = outcome.checkpoint;
  next.timer.AddSave(seconds, /*succeeded=*/outcome.checkpoint != 0);
  if (outcome.checkpoint == 0 || !next.position.IsNewBest()) return;
  EpochHistory& history = next.position.history;
  history.best = history.last;
  history.best_checkpoint = outcome.checkpoint;
}

bool IsTaskDone(const Plan& last, std::span<const Answer> answers) {
  if (last.task == TrainPhase::kTrain) return true;
  if (last.Leader() == answers.size() || !answers[last.Leader()].finished) return false;
  // A worker that came too late for the load would lack its own part of the checkpoint.
  return last.task != TrainPhase::kBegin || std::ranges::all_of(answers, [](const Answer& answer) {
           return answer.finished || !answer.present;
         });
}

void CreditTask(const RunSpec& course, const Plan& last, std::span<const Answer> answers,
                const Outcome& outcome, Plan& next) {
  double seconds = 0;
  for (const Answer& answer : answers) {
    if (answer.finished) seconds = std::max(seconds, answer.seconds);
  }
  if (last.task == TrainPhase::kBegin) {
    next.position = outcome.start;
    AddTraffic(last.position.traffic, next.position);
  } else if (last.task == TrainPhase::kSave) {
    CreditSave(outcome, seconds, next);
  } else if (last.task == TrainPhase::kEndEpoch) {
    CloseEpoch(outcome, next.position);
    next.timer.AddWork(seconds);
  } else if (last.task == TrainPhase::kTrain) {
    CreditStints(last, answers, next);
    if (course.async) MeasurePaces(course, answers, next);
    next.timer.AddWork(seconds);
  }
}

bool IsTrainingOver(const RunSpec& course, const Position& position) {
  return position.IsBetweenEpochs() && (position.epoch >= course.length.epochs ||
                                        position.history.HasStalled(course.length.patience));
}

bool IsSaveDue(const RunSpec& course, const Plan& last, const Plan& next) {
  if (!course.saves || last.task == TrainPhase::kSave) return false;
  const Position& position = next.position;
  if (IsTrainingOver(course, position) || position.IsNewBest()) return true;
  if (last.task != TrainPhase::kTrain) return false;
  const uint64_t steps = position.step - last.position.step;
  return steps >= StepsToCheckpoint(course, last.position) ||
         next.timer.IsDue(course.min_save_interval);
}

// What follows a task that is done.
TrainPhase ChooseTask(const RunSpec& course, const Plan& last, const Plan& next) {
  if (last.task == TrainPhase::kStopped || last.task == TrainPhase::kFinished) return last.task;
  if (last.task == TrainPhase::kExport) return TrainPhase::kFinished;
  if (last.task == TrainPhase::kSave && last.stopping) return TrainPhase::kStopped;
  if (next.stopping || IsSaveDue(course, last, next)) return TrainPhase::kSave;
  if (IsTrainingOver(course, next.position)) return TrainPhase::kExport;
  return next.position.batches == course.batches ? TrainPhase::kEndEpoch : TrainPhase::kTrain;
}

uint64_t StretchSteps(const RunSpec& course, const Plan& plan, std::span<const uint64_t> left) {
  const uint64_t even =
      DivideRoundingUp(std::accumulate(left.begin(), left.end(), uint64_t{0}),
                       static_cast<uint64_t>(std::ranges::count(plan.present, 1)));
  const double timely =
      plan.seconds_per_step > 0 ? Seconds(course.stretch) / plan.seconds_per_step : 1;
  auto steps = static_cast<uint64_t>(std::clamp(timely, 1.0, static_cast<double>(even)));
  steps = std::min(steps, StepsToCheckpoint(course, plan.position));
  // One that is about to run out should help the others rather than wait for them.
  for (size_t rank = 0; rank < left.size(); ++rank) {
    if (plan.present[rank] != 0 && left[rank] > 0 && left[rank] + 1 < even) {
      steps = std::min(steps, left[rank]);
    }
  }
  return steps;
}

// Each keeps to its own share for as long as that lasts, since a stream is slow to enter halfway.
void DealStints(const RunSpec& course, Plan& plan) {
  const size_t workers = course.batches.size();
  std::vector<uint64_t> left(workers);
  std::ranges::transform(course.batches, plan.position.batches, left.begin(), std::minus());
  const uint64_t most = StretchSteps(course, plan, left);
  const auto take = [&](size_t rank, size_t share) {
    const uint64_t count = std::min(most, left[share]);
    plan.stints[rank] = {share, course.batches[share] - left[share], count};
    plan.steps = std::max(plan.steps, count);
    left[share] -= count;
  };
  for (size_t rank = 0; rank < workers; ++rank) {
    if (plan.present[rank] != 0) take(rank, rank);
  }
  for (size_t rank = 0, share = 0; rank < workers; ++rank) {
    while (share < workers && left[share] == 0) ++share;
    if (share == workers) return;
    if (plan.present[rank] != 0 && plan.stints[rank].count == 0) take(rank, share);
  }
}

}  // namespace

size_t Plan::Leader() const { return std::ranges::find(present, 1) - present.begin(); }

uint64_t Plan::BatchesAfter(size_t rank, uint64_t steps_taken) const {
  uint64_t done = std::accumulate(position.batches.begin(), position.batches.end(), uint64_t{0});
  for (size_t other = 0; other < stints.size(); ++other) {
    const double ratio = paces[rank] > 0 && paces[other] > 0 ? paces[rank] / paces[other] : 1;
    done += std::min(stints[other].count,
                     static_cast<uint64_t>(ratio * static_cast<double>(steps_taken)));
  }
  return done;
}

std::optional<Part> Plan::ValidationPart(size_t rank) const {
  double speeds = 0;
  double measured = 0;
  for (size_t other = 0; other < present.size(); ++other) {
    if (present[other] == 0 || paces[other] == 0) continue;
    speeds += 1 / paces[other];
    ++measured;
  }
  // Those with less than half of the mean speed would keep the others waiting.
  const auto scores = [&](size_t other) {
    return present[other] != 0 && paces[other] * speeds <= 2 * measured;
  };
  if (!scores(rank)) return std::nullopt;
  Part part{.count = 0};
  for (size_t other = 0; other < present.size(); ++other) {
    if (other == rank) part.index = part.count;
    if (scores(other)) ++part.count;
  }
  return part;
}

uint64_t StepsToCheckpoint(const RunSpec& course, const Position& position) {
  const uint64_t every = course.checkpoint_every;
  return every == 0 ? std::numeric_limits<uint64_t>::max() : every - position.step % every;
}

Plan PlanBefore(size_t workers) {
  return {.position = Position::AtStart(workers),
          .present = std::vector<uint8_t>(workers),
          .stints = std::vector<BatchRange>(workers),
          .paces = std::vector<double>(workers)};
}

Plan NextPlan(const RunSpec& course, const Plan& last, std::span<const Answer> answers,
              const Outcome& outcome) {
  Plan next = last;
  std::ranges::fill(next.stints, BatchRange());
  next.steps = 0;
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    next.present[rank] = answers[rank].present ? 1 : 0;
    next.stopping |= answers[rank].asks_to_stop;
  }
  const bool done = IsTaskDone(last, answers);
  if (done) {
    next.checkpoint = 0;
    CreditTask(course, last, answers, outcome, next);
  }
  for (const Answer& answer : answers) AddTraffic(answer.traffic, next.position);
  // With only the export left, finishing keeps more than stopping would.
  if (IsTrainingOver(course, next.position)) next.stopping = false;
  if (done) next.task = ChooseTask(course, last, next);
  if (next.task == TrainPhase::kTrain && !DealByPace(course, last, next)) DealStints(course, next);
  return next;
}

}  // namespace kvtrain::roll
