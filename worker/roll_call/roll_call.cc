#include "worker/roll_call/roll_call.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <type_traits>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// The board is the sum of what the workers pushed at the last roll call: a count of those who knew
// the plan before it, that plan as many times over, and each rank's answer in a place of its own.
constexpr const char* kBoardKey = "kvtrain/roll";
constexpr const char* kTrafficKey = "kvtrain/traffic";

template <typename Visit>
void ForEachField(roll::Plan& plan, const Visit& visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  roll::Position& position = plan.position;
  all(plan.task, plan.steps, plan.seconds_per_step, plan.stopping);
  all(position.epoch, position.step, position.epoch_examples, position.examples, position.seconds);
  for (uint64_t& counter : position.traffic) visit(counter);
  for (size_t rank = 0; rank < plan.present.size(); ++rank) {
    roll::Stint& stint = plan.stints[rank];
    all(position.batches[rank], position.losses[rank], plan.present[rank]);
    all(stint.share, stint.first, stint.count);
  }
}

template <typename Visit>
void ForEachField(roll::Answer& answer, const Visit& visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  all(answer.present, answer.finished, answer.asks_to_stop);
  all(answer.loss, answer.examples, answer.seconds);
  for (uint64_t& counter : answer.traffic) visit(counter);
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

roll::Plan BlankPlan(size_t workers) {
  return roll::PlanBefore(roll::Position::AtStart(workers), /*resumed=*/false);
}

std::vector<double> Contribution(size_t workers, const std::optional<roll::Plan>& plan, size_t rank,
                                 const roll::Answer& answer) {
  std::vector<double> cells = {1};
  AppendCells(plan ? *plan : BlankPlan(workers), cells);
  if (!plan) std::ranges::fill(cells, 0);
  for (size_t i = 0; i < workers; ++i) AppendCells(i == rank ? answer : roll::Answer(), cells);
  return cells;
}

}  // namespace

RollCall::RollCall(KVStore& store, roll::Course course, std::optional<roll::Plan> start)
    : store_(store),
      rank_(store.rank()),
      course_(std::move(course)),
      plan_(std::move(start)),
      board_(Contribution(course_.batches.size(), std::nullopt, rank_, {})) {}

absl::StatusOr<std::unique_ptr<RollCall>> RollCall::Open(KVStore& store, roll::Course course,
                                                         std::optional<roll::Plan> start) {
  const auto workers = static_cast<size_t>(store.num_workers());
  if (course.batches.size() != workers || (start && start->present.size() != workers)) {
    return Invalid("a run of ", workers, " workers needs as many shares");
  }
  if (start && start->position.epoch >= course.epochs) {
    return Invalid("the run is in epoch ", start->position.epoch + 1, ", so it cannot end after ",
                   course.epochs);
  }
  if (start && !std::ranges::equal(start->position.batches, course.batches, std::less_equal())) {
    return Invalid("the run has had more batches in this epoch than the data holds");
  }
  std::unique_ptr<RollCall> roll(new RollCall(store, std::move(course), std::move(start)));
  KVTRAIN_TRY(store.init(kBoardKey, roll->board_, {.reduction = true}));
  const std::array<double, roll::kTrafficFields.size()> zeros{};
  KVTRAIN_TRY(store.init(kTrafficKey, zeros, {.reduction = true}));
  return roll;
}

absl::Status RollCall::Hold(bool finished, bool asks_to_stop) {
  KVTRAIN_TRY(store_.join());
  const bool newcomer = !std::exchange(entered_, true);
  const bool uninformed = !plan_;
  if (uninformed) {
    // The next round cannot close without this worker, so the board is still the last one's.
    KVTRAIN_TRY(store_.pull(kBoardKey, board_));
    plan_ = ReadBoard();
  }
  missed_steps_ = uninformed || stint().count < plan_->steps;

  const Time now = Clock::now();
  answer_.present = true;
  answer_.finished = finished && !newcomer;
  answer_.asks_to_stop = asks_to_stop;
  answer_.seconds = Seconds(now - std::exchange(last_join_, now));
  answer_.traffic = UntoldTraffic();
  std::ranges::transform(told_traffic_, answer_.traffic, told_traffic_.begin(), std::plus());
  KVTRAIN_TRY(store_.pushpull(kBoardKey,
                              Contribution(course_.batches.size(), plan_, rank_, answer_), board_));

  plan_ = ReadBoard();
  if (!plan_)
    return absl::AbortedError("the workers that started the run were lost before it began");
  answer_ = {.loss = plan_->position.losses[rank_]};
  return absl::OkStatus();
}

void RollCall::Count(uint64_t examples, double loss) {
  answer_.examples += examples;
  answer_.loss += loss;
}

absl::StatusOr<Stats> RollCall::SumTraffic() {
  std::array<double, roll::kTrafficFields.size()> untold{};
  std::ranges::copy(UntoldTraffic(), untold.begin());
  KVTRAIN_TRY(store_.pushpull(kTrafficKey, untold, untold));
  Stats all;
  for (size_t i = 0; i < untold.size(); ++i) {
    all.*roll::kTrafficFields[i] = plan_->position.traffic[i] + static_cast<uint64_t>(untold[i]);
  }
  return all;
}

roll::Traffic RollCall::UntoldTraffic() const {
  const Stats own = store_.stats();
  roll::Traffic untold{};
  for (size_t i = 0; i < untold.size(); ++i)
    untold[i] = own.*roll::kTrafficFields[i] - told_traffic_[i];
  return untold;
}

std::optional<roll::Plan> RollCall::ReadBoard() const {
  const double* cell = board_.data();
  const double copies = *cell++;
  if (copies == 0) return std::nullopt;
  roll::Plan last = BlankPlan(course_.batches.size());
  ReadCells(cell, copies, last);
  std::vector<roll::Answer> answers(course_.batches.size());
  for (roll::Answer& answer : answers) ReadCells(cell, 1, answer);
  return roll::NextPlan(course_, last, answers);
}

}  // namespace kvtrain
