#include "worker/roll_call/plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain::roll {
namespace {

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
    const Stint& stint = last.stints[rank];
    const Answer& answer = answers[rank];
    if (!answer.finished || stint.count == 0) continue;
    steps = std::max(steps, stint.count);
    seconds = std::max(seconds, answer.seconds);
    if (position.batches[stint.share] != stint.first) continue;
    position.batches[stint.share] += stint.count;
    position.losses[rank] = answer.loss;
    position.epoch_examples += answer.examples;
    position.examples += answer.examples;
  }
  position.step += steps;
  position.seconds += seconds;
  if (steps > 0) next.seconds_per_step = seconds / static_cast<double>(steps);
}

void CloseEpoch(Position& position) {
  ++position.epoch;
  std::ranges::fill(position.batches, 0);
  std::ranges::fill(position.losses, 0);
  position.epoch_examples = 0;
}

bool IsSaveDue(const Course& course, const Position& before, const Position& now) {
  if (course.checkpoint_every == 0 || now.step == before.step) return false;
  return now.step % course.checkpoint_every == 0 ||
         (now.epoch + 1 == course.epochs && now.batches == course.batches);
}

Task ChooseTask(const Course& course, const Plan& last, bool leader_finished, const Plan& next) {
  const Position& position = next.position;
  if (last.task == Task::kStopped || last.task == Task::kFinished) return last.task;
  if (position.epoch == course.epochs) return Task::kFinished;
  if ((last.task == Task::kBegin || last.task == Task::kSave) && !leader_finished) return last.task;
  if (last.task == Task::kSave && last.stopping) return Task::kStopped;
  if (next.stopping || IsSaveDue(course, last.position, position)) return Task::kSave;
  return position.batches == course.batches ? Task::kReview : Task::kTrain;
}

uint64_t StretchSteps(const Course& course, const Plan& plan, std::span<const uint64_t> left) {
  const uint64_t even = DivideRoundingUp(std::accumulate(left.begin(), left.end(), uint64_t{0}),
                                         plan.PresentBelow(left.size()));
  const double timely =
      plan.seconds_per_step > 0 ? Seconds(course.stretch) / plan.seconds_per_step : 1;
  auto steps = static_cast<uint64_t>(std::clamp(timely, 1.0, static_cast<double>(even)));
  if (const uint64_t every = course.checkpoint_every; every > 0) {
    steps = std::min(steps, every - plan.position.step % every);
  }
  // One that is about to run out should help the others rather than wait for them.
  for (size_t rank = 0; rank < left.size(); ++rank) {
    if (plan.present[rank] != 0 && left[rank] > 0 && left[rank] + 1 < even) {
      steps = std::min(steps, left[rank]);
    }
  }
  return steps;
}

// Each keeps to its own share for as long as that lasts, since a stream is slow to enter halfway.
void DealStints(const Course& course, Plan& plan) {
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

size_t Plan::PresentBelow(size_t rank) const {
  return std::ranges::count(std::span(present).first(rank), 1);
}

uint64_t Plan::BatchesAfter(uint64_t steps_taken) const {
  uint64_t done = std::accumulate(position.batches.begin(), position.batches.end(), uint64_t{0});
  for (const Stint& stint : stints) done += std::min(stint.count, steps_taken);
  return done;
}

Plan PlanBefore(Position start, bool resumed) {
  const size_t workers = start.batches.size();
  return {resumed ? Task::kTrain : Task::kBegin, std::move(start), std::vector<uint8_t>(workers),
          std::vector<Stint>(workers)};
}

Plan NextPlan(const Course& course, const Plan& last, std::span<const Answer> answers) {
  Plan next{.position = last.position,
            .stints = std::vector<Stint>(answers.size()),
            .seconds_per_step = last.seconds_per_step,
            .stopping = last.stopping};
  Traffic& traffic = next.position.traffic;
  for (const Answer& answer : answers) {
    next.present.push_back(answer.present ? 1 : 0);
    next.stopping |= answer.asks_to_stop;
    std::ranges::transform(traffic, answer.traffic, traffic.begin(), std::plus());
  }
  const bool leader_finished = last.Leader() < answers.size() && answers[last.Leader()].finished;
  if (last.task == Task::kTrain) CreditStints(last, answers, next);
  if (last.task == Task::kReview && leader_finished) CloseEpoch(next.position);
  next.task = ChooseTask(course, last, leader_finished, next);
  if (next.task == Task::kTrain) DealStints(course, next);
  return next;
}

}  // namespace kvtrain::roll
