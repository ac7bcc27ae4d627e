// Workers that follow a run's plans on a made-up clock, with no store and no model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "worker/loop/plan.h"

namespace kvtrain::roll {

using Ranks = std::set<size_t>;

// Batches have one example.
class SimulatedWorkers {
 public:
  explicit SimulatedWorkers(RunSpec course) : course_(std::move(course)) {}

  // Does the plan, and holds a roll call. `newcomers` are present without having done anything.
  const Plan& Call(const Ranks& absent = {}, const Ranks& newcomers = {}, bool stop = false) {
    std::vector<Answer> answers(course_.batches.size());
    double seconds = plan_.task == TrainPhase::kSave ? save_seconds : 0;
    for (size_t rank = 0; rank < answers.size(); ++rank) {
      if (absent.contains(rank)) continue;
      Answer& answer = answers[rank] = {.present = true, .asks_to_stop = stop};
      if (newcomers.contains(rank) || plan_.present[rank] == 0) continue;
      answer.finished = true;
      answer.batches = answer.examples = BatchesOf(rank);
      answer.busy_seconds = static_cast<double>(answer.batches) * paces[rank];
      seconds = std::max(seconds, answer.busy_seconds);
    }
    for (Answer& answer : answers) answer.seconds = seconds;
    clock += seconds;

    Outcome outcome{Position::AtStart(answers.size())};
    if (plan_.task == TrainPhase::kSave && saves_succeed) outcome.checkpoint = ++checkpoints;
    if (plan_.task == TrainPhase::kEndEpoch && !losses.empty())
      outcome.valid = Evaluation{1, losses.at(plan_.position.epoch)};
    return plan_ = NextPlan(course_, plan_, answers, outcome);
  }

  const Plan& Finish() {
    while (Call().task != TrainPhase::kFinished) continue;
    return plan_;
  }

  // How many of its stint the worker gets through.
  uint64_t BatchesOf(size_t rank) const {
    const BatchRange& stint = plan_.stints[rank];
    if (stint.seconds == 0) return stint.count;
    return std::clamp<uint64_t>(static_cast<uint64_t>(stint.seconds / paces[rank]), 1, stint.count);
  }

  const Plan& plan() const { return plan_; }

 private:
  const RunSpec course_;
  Plan plan_ = PlanBefore(course_.batches.size());

 public:
  // By rank, the seconds of a step.
  std::vector<double> paces = std::vector<double>(course_.batches.size(), 1);
  // By epoch, on the validation data.
  std::vector<double> losses;
  double save_seconds = 0;
  bool saves_succeed = true;

  double clock = 0;
  uint64_t checkpoints = 0;
};

}  // namespace kvtrain::roll
