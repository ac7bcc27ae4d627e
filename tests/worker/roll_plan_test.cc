#include <cmath>
#include <set>

#include "tests/support/checks.h"
#include "tests/worker/simulated_workers.h"

namespace kvtrain::roll {
namespace {

constexpr std::chrono::seconds kTenSteps(10);

TEST(RollPlan, UndisturbedWorkersKeepToTheirOwnSharesAndStopAtCheckpoints) {
  SimulatedWorkers workers({{20, 20, 19},
                            {/*epochs=*/2},
                            /*checkpoint_every=*/15,
                            kTenSteps,
                            /*saves=*/true,
                            std::chrono::hours(1)});
  std::string story;
  while (workers.Call().task != TrainPhase::kFinished) {
    const Plan& plan = workers.plan();
    story += plan.task == TrainPhase::kTrain    ? std::to_string(plan.steps) + " "
             : plan.task == TrainPhase::kSave   ? "save "
             : plan.task == TrainPhase::kBegin  ? "begin "
             : plan.task == TrainPhase::kExport ? "export "
                                                : "review ";
    for (size_t rank = 0; plan.task == TrainPhase::kTrain && rank < 3; ++rank) {
      EXPECT_EQ(plan.stints[rank].share, rank);
      EXPECT_EQ(plan.stints[rank].first, plan.position.step % 20);
    }
  }
  EXPECT_EQ(story, "begin 1 10 4 save 5 review 10 save 10 review save export ");
  EXPECT_EQ(workers.plan().position.examples, 2 * 59);
}

TEST(RollPlan, OneLossInSixtyFourCostsAboutASixtyFourth) {
  SimulatedWorkers workers({std::vector<uint64_t>(64, 630), {/*epochs=*/1}, 0, kTenSteps});
  while (workers.Call({0}).task != TrainPhase::kFinished) EXPECT_EQ(workers.plan().Leader(), 1);
  EXPECT_EQ(workers.plan().position.step, 640);
  EXPECT_EQ(workers.plan().position.examples, 64 * 630);
}

TEST(RollPlan, ATaskIsSetAgainUntilItsLeaderHasFinishedIt) {
  SimulatedWorkers workers({.batches = {1, 1}, .length = {1}, .saves = true});
  for (const TrainPhase task : {TrainPhase::kBegin, TrainPhase::kTrain, TrainPhase::kEndEpoch,
                                TrainPhase::kSave, TrainPhase::kExport}) {
    ASSERT_EQ(workers.Call().task, task);
    if (task == TrainPhase::kTrain) continue;
    EXPECT_EQ(workers.Call({}, /*newcomers=*/{0}).task, task);
    EXPECT_EQ(workers.Call(/*absent=*/{0}).task, task);
    EXPECT_EQ(workers.Call({}, {0, 1}).task, task);
  }
  EXPECT_EQ(workers.Call({1}).task, TrainPhase::kFinished);
  EXPECT_EQ(workers.Call({0}, {1}).task, TrainPhase::kFinished);
}

TEST(RollPlan, ARunStopsOnlyOnceItIsSaved) {
  SimulatedWorkers workers({{5, 5}, {/*epochs=*/1}});
  EXPECT_EQ(workers.Call().task, TrainPhase::kBegin);
  EXPECT_EQ(workers.Call({}, {}, /*stop=*/true).task, TrainPhase::kSave);
  EXPECT_EQ(workers.Call({0}).task, TrainPhase::kSave);
  EXPECT_EQ(workers.Call({0}).task, TrainPhase::kStopped);
}

TEST(RollPlan, WhoeverComesAndGoesEveryBatchIsFinishedInEveryEpoch) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    RunSpec course{std::vector<uint64_t>(1 + random.Below(8)), {3}, random.Below(20), kTenSteps};
    course.saves = true;
    course.async = seed % 3 > 0;
    course.streamed = seed % 3 == 2;
    for (uint64_t& batches : course.batches) batches = random.Below(60);
    ++course.batches[0];
    uint64_t total = 0;
    for (const uint64_t batches : course.batches) total += 3 * batches;

    SimulatedWorkers workers(course);
    std::set<std::array<uint64_t, 3>> finished;
    for (int calls = 0; workers.plan().task != TrainPhase::kFinished; ++calls) {
      ASSERT_LT(calls, 5000) << seed;
      const Plan last = workers.plan();
      for (double& pace : workers.paces) pace = course.async ? std::pow(3, random.Below(5)) / 9 : 1;
      Ranks absent;
      Ranks newcomers;
      for (size_t rank = 0; rank < course.batches.size(); ++rank) {
        if (random.Below(4) == 0) absent.insert(rank);
        if (random.Below(8) == 0) newcomers.insert(rank);
      }
      absent.erase(random.Below(course.batches.size()));
      for (size_t rank = 0; rank < course.batches.size(); ++rank) {
        const auto [share, first, count, seconds] = last.stints[rank];
        ASSERT_LE(first + count, course.batches[share]) << seed;
        ASSERT_TRUE(count == 0 || last.present[rank] != 0) << seed;
        if (absent.contains(rank) || newcomers.contains(rank)) continue;
        for (uint64_t i = 0; i < workers.BatchesOf(rank); ++i)
          finished.insert({last.position.epoch, share, first + i});
      }
      workers.Call(absent, newcomers);
    }
    EXPECT_EQ(finished.size(), total) << seed;
    EXPECT_EQ(workers.plan().position.examples, total) << seed;
  }
}

TEST(RollPlan, TheLoadIsMadeAgainForAWorkerThatCameTooLateForIt) {
  SimulatedWorkers workers({{1, 1}, {/*epochs=*/1}});
  workers.Call();
  EXPECT_EQ(workers.Call({}, /*newcomers=*/{1}).task, TrainPhase::kBegin);
  EXPECT_EQ(workers.Call(/*absent=*/{1}).task, TrainPhase::kTrain);
}

TEST(RollPlan, SavesByTheClockTakeATwentiethOfTheRun) {
  for (const double save_seconds : {0.01, 3.0, 60.0}) {
    SimulatedWorkers workers({.batches = {100'000}, .length = {1}, .saves = true});
    workers.save_seconds = save_seconds;
    workers.Finish();
    // The first and the last come on top.
    const auto saves = static_cast<double>(workers.checkpoints - 2);
    EXPECT_LE(saves * save_seconds, workers.clock / 20);
    EXPECT_GE(saves + 1, 100'000 / std::max(5.0, 19 * save_seconds));
  }
}

TEST(RollPlan, ASaveThatKeepsFailingIsTriedEverMoreSeldom) {
  SimulatedWorkers workers({.batches = {10'000}, .length = {1}, .saves = true});
  workers.saves_succeed = false;
  int saves = 0;
  while (workers.Call().task != TrainPhase::kFinished)
    saves += workers.plan().task == TrainPhase::kSave ? 1 : 0;
  EXPECT_EQ(saves, 11);
}

EpochHistory HistoryOf(std::vector<double> losses, uint64_t steps, uint64_t patience) {
  SimulatedWorkers workers(
      {.batches = {steps}, .length = {losses.size(), patience}, .saves = true});
  workers.losses = std::move(losses);
  return workers.Finish().position.history;
}

TEST(RollPlan, ARunEndsAfterEnoughEpochsAndStepsWithoutAGain) {
  const std::vector<double> losses = {5, 5, 5, 4, 6, 3.999, NAN, 3, 3, 3, 3, 3, 3, 3, 3, 3};
  EpochHistory history = HistoryOf(losses, /*steps=*/100, /*patience=*/3);
  EXPECT_EQ(history.last.epoch, 7);
  // Too small a gain to go on for is still the best.
  EXPECT_EQ(history.best.epoch, 6);
  EXPECT_TRUE(history.BestIsEarlier());

  history = HistoryOf(losses, /*steps=*/20, /*patience=*/3);
  EXPECT_EQ(history.last.epoch, 13);
  EXPECT_EQ(history.best.epoch, 8);
  EXPECT_EQ(HistoryOf(losses, /*steps=*/100, /*patience=*/0).last.epoch, losses.size());
  EXPECT_FALSE(HistoryOf({3, 2, 1}, /*steps=*/100, /*patience=*/1).BestIsEarlier());
}

TEST(RollPosition, SurvivesJsonExactly) {
  Position position{2, 77, {3, 4}, {0.1, 1e-300}, 7, uint64_t{1} << 60, 1.0 / 3, {1, 2, 3}};
  position.history = {
      {2, 70, 0.3, Evaluation{9, 0.7, 0.5, 0.25}}, {1, 35, 0.4, Evaluation{9, 0.1}}, 5};
  const nlohmann::json json = nlohmann::json::parse(position.ToJson().dump());
  EXPECT_EQ(Must(Position::FromJson(json, 2)), position);
  EXPECT_ERROR(Position::FromJson(json, 3), "is of 2 workers, not 3");
  EXPECT_ERROR(Position::FromJson({{"epoch", "x"}}, 2), "cannot be read");
}

}  // namespace
}  // namespace kvtrain::roll
