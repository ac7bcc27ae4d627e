#include "worker/loop/progress_tracker.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// The board is the sum of what the workers pushed at the last roll call: a count of them, the plan
// before it as many times over, the leader's outcome, and each rank's answer in a place of its own.
constexpr const char* kBoardKey = "kvtrain/roll";
constexpr const char* kTrafficKey = "kvtrain/traffic";

// Calls `visit` with each number in a record, in an order that depends only on the count of
// workers.
template <typename Visit>
struct FieldWalker {
  template <typename... Fields>
  void All(Fields&... fields) const {
    (Walk(fields), ...);
  }

  template <typename Field>
  void Walk(Field& field) const {
    if constexpr (std::is_scalar_v<Field>) {
      visit(field);
    } else {
      for (auto& element : field) Walk(element);
    }
  }

  template <typename Value>
  void Walk(std::optional<Value>& field) const {
    bool has_value = field.has_value();
    Value value = field.value_or(Value());
    All(has_value, value);
    field = has_value ? std::optional(value) : std::nullopt;
  }

  void Walk(Evaluation& valid) const {
    All(valid.examples, valid.loss, valid.accuracy, valid.auc, valid.rmse);
  }

  void Walk(roll::EpochResult& result) const {
    All(result.epoch, result.step, result.train_loss, result.valid);
  }

  void Walk(roll::Position& position) const {
    All(position.epoch, position.step, position.batches, position.losses, position.epoch_examples);
    All(position.examples, position.seconds, position.traffic);
    roll::EpochHistory& history = position.history;
    All(history.last, history.best, history.best_checkpoint, history.last_gain);
  }

  void Walk(roll::BatchRange& stint) const {
    All(stint.share, stint.first, stint.count, stint.seconds);
  }

  void Walk(roll::Plan& plan) const {
    All(plan.task, plan.position, plan.present, plan.stints, plan.steps, plan.seconds_per_step);
    All(plan.stopping, plan.timer.unsaved_seconds, plan.timer.interval, plan.checkpoint);
    All(plan.paces, plan.lag);
  }

  void Walk(roll::Answer& answer) const {
    All(answer.present, answer.finished, answer.asks_to_stop, answer.loss, answer.batches);
    All(answer.examples, answer.seconds, answer.busy_seconds, answer.traffic);
  }

  void Walk(roll::Outcome& outcome) const { All(outcome.start, outcome.checkpoint, outcome.valid); }

  const Visit& visit;
};

template <typename Record, typename Visit>
void ForEachField(Record& record, const Visit& visit) {
  FieldWalker<Visit>{visit}.Walk(record);
}

// A field of 64 bits goes as its two halves, whose sums over the workers are exact.
template <typename Record>
void AppendCells(Record record, std::vector<double>& cells) {
  ForEachField(record, [&]<typename Field>(const Field& field) {
    if constexpr (sizeof(Field) == 1) {
      cells.push_back(static_cast<uint8_t>(field));
    } else {
      for (const uint32_t half : std::bit_cast<std::array<uint32_t, 2>>(field))
        cells.push_back(half);
    }
  });
}

template <typename Record>
void ReadCells(const double*& cell, double copies, Record& record) {
  const auto next = [&] { return static_cast<uint32_t>(*cell++ / copies); };
  ForEachField(record, [&]<typename Field>(Field& field) {
    if constexpr (sizeof(Field) == 1) {
      field = static_cast<Field>(next());
    } else {
      field = std::bit_cast<Field>(std::array{next(), next()});
    }
  });
}

// All of its fields are 0.
roll::Outcome BlankOutcome(size_t workers) { return {roll::Position::AtStart(workers)}; }

}  // namespace

ProgressTracker::ProgressTracker(KVStore& store, roll::RunSpec course, bool restarted)
    : store_(store),
      rank_(store.rank()),
      course_(std::move(course)),
      restarted_(restarted),
      plan_(roll::PlanBefore(course_.batches.size())),
      outcome_(BlankOutcome(course_.batches.size())) {
  board_.resize(Contribution().size());
}

absl::StatusOr<std::unique_ptr<ProgressTracker>> ProgressTracker::Open(KVStore& store,
                                                                       roll::RunSpec course,
                                                                       bool restarted) {
  if (std::cmp_not_equal(course.batches.size(), store.num_workers()))
    return Invalid("a run of ", store.num_workers(), " workers needs as many shares");
  course.async = store.type() == "dist_async" && store.num_workers() > 1;
  std::unique_ptr<ProgressTracker> roll(new ProgressTracker(store, std::move(course), restarted));
  KVTRAIN_TRY(store.init(kBoardKey, roll->board_, {.reduction = true}));
  const std::array<double, roll::kTrafficFields.size()> zeros{};
  KVTRAIN_TRY(store.init(kTrafficKey, zeros, {.reduction = true}));
  return roll;
}

absl::Status ProgressTracker::Sync(bool finished, bool asks_to_stop) {
  answer_.busy_seconds = Seconds(Clock::now() - task_start_);
  KVTRAIN_TRY(store_.join());
  const bool newcomer = !std::exchange(entered_, true);
  if (newcomer && restarted_) {
    // The next round cannot close without this worker, so the board is still the last one's.
    KVTRAIN_TRY(store_.pull(kBoardKey, board_));
    plan_ = ReadBoard();
  }
  missed_steps_ = newcomer || answer_.batches < (course_.async ? 1 : plan_.steps);

  const Time now = Clock::now();
  answer_.present = true;
  answer_.finished = finished && !newcomer;
  answer_.asks_to_stop = asks_to_stop;
  answer_.seconds = Seconds(now - std::exchange(last_join_, now));
  answer_.traffic = UntoldTraffic();
  std::ranges::transform(told_traffic_, answer_.traffic, told_traffic_.begin(), std::plus());
  KVTRAIN_TRY(store_.pushpull(kBoardKey, Contribution(), board_));

  plan_ = ReadBoard();
  answer_ = {.loss = plan_.position.losses[rank_]};
  outcome_ = BlankOutcome(course_.batches.size());
  task_start_ = Clock::now();
  return absl::OkStatus();
}

bool ProgressTracker::HasNextBatch() const {
  if (answer_.batches >= stint().count) return false;
  if (stint().seconds == 0 || answer_.batches == 0) return true;
  const auto batches = static_cast<double>(answer_.batches);
  return Seconds(Clock::now() - task_start_) / batches * (batches + 1) <= stint().seconds;
}

void ProgressTracker::Count(uint64_t examples, double loss) {
  ++answer_.batches;
  answer_.examples += examples;
  answer_.loss += loss;
}

absl::StatusOr<Stats> ProgressTracker::SumTraffic() {
  std::array<double, roll::kTrafficFields.size()> untold{};
  std::ranges::copy(UntoldTraffic(), untold.begin());
  KVTRAIN_TRY(store_.pushpull(kTrafficKey, untold, untold));
  Stats all;
  for (size_t i = 0; i < untold.size(); ++i) {
    all.*roll::kTrafficFields[i] = plan_.position.traffic[i] + static_cast<uint64_t>(untold[i]);
  }
  return all;
}

roll::Traffic ProgressTracker::UntoldTraffic() const {
  const Stats own = store_.stats();
  roll::Traffic untold{};
  for (size_t i = 0; i < untold.size(); ++i)
    untold[i] = own.*roll::kTrafficFields[i] - told_traffic_[i];
  return untold;
}

std::vector<double> ProgressTracker::Contribution() const {
  const size_t workers = course_.batches.size();
  std::vector<double> cells = {1};
  AppendCells(plan_, cells);
  AppendCells(leads() ? outcome_ : BlankOutcome(workers), cells);
  for (size_t i = 0; i < workers; ++i) AppendCells(i == rank_ ? answer_ : roll::Answer(), cells);
  return cells;
}

roll::Plan ProgressTracker::ReadBoard() const {
  const size_t workers = course_.batches.size();
  const double* cell = board_.data();
  const double copies = *cell++;
  roll::Plan last = roll::PlanBefore(workers);
  if (copies == 0) return last;
  ReadCells(cell, copies, last);
  roll::Outcome outcome = BlankOutcome(workers);
  ReadCells(cell, 1, outcome);
  std::vector<roll::Answer> answers(workers);
  for (roll::Answer& answer : answers) ReadCells(cell, 1, answer);
  return roll::NextPlan(course_, last, answers, outcome);
}

}  // namespace kvtrain
