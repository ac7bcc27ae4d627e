#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/checks.h"
#include "tests/worker/simulated_workers.h"
#include "worker/loop/run_record.h"
#include "worker/loop/run_settings.h"

namespace kvtrain::loop {
namespace {

constexpr std::chrono::seconds kTenSteps(10);

TEST(Plan, UndisturbedWorkersKeepToTheirOwnShardsAndStopAtCheckpoints) {
  SimulatedWorkers workers({{20, 20, 19},
                            {/*epochs=*/2},
                            /*checkpoint_every=*/15,
                            kTenSteps,
                            std::chrono::hours(1)});
  std::string story;
  while (workers.Sync().phase != TrainPhase::kFinished) {
    const Plan& plan = workers.plan();
    story += plan.phase == TrainPhase::kTrain    ? std::to_string(plan.steps) + " "
             : plan.phase == TrainPhase::kSave   ? "save "
             : plan.phase == TrainPhase::kBegin  ? "begin "
             : plan.phase == TrainPhase::kExport ? "export "
                                                 : "validate ";
    for (size_t rank = 0; plan.phase == TrainPhase::kTrain && rank < 3; ++rank) {
      EXPECT_EQ(plan.ranges[rank].shard, rank);
      EXPECT_EQ(plan.ranges[rank].first, plan.position.step % 20);
    }
  }
  EXPECT_EQ(story, "begin 1 10 4 save 5 validate 10 save 10 validate save export ");
  EXPECT_EQ(workers.plan().position.examples, 2 * 59);
}

TEST(Plan, OneLossInSixtyFourCostsAboutASixtyFourth) {
  SimulatedWorkers workers({std::vector<uint64_t>(64, 630), {/*epochs=*/1}, 0, kTenSteps});
  while (workers.Sync({0}).phase != TrainPhase::kFinished) EXPECT_EQ(workers.plan().Leader(), 1);
  EXPECT_EQ(workers.plan().position.step, 640);
  EXPECT_EQ(workers.plan().position.examples, 64 * 630);
}

TEST(Plan, APhaseIsSetAgainUntilItsLeaderHasFinishedIt) {
  SimulatedWorkers workers({.shard_sizes = {1, 1}, .length = {1}});
  for (const TrainPhase phase : {TrainPhase::kBegin, TrainPhase::kTrain, TrainPhase::kEndEpoch,
                                 TrainPhase::kSave, TrainPhase::kExport}) {
    ASSERT_EQ(workers.Sync().phase, phase);
    if (phase == TrainPhase::kTrain) continue;
    EXPECT_EQ(workers.Sync({}, /*newcomers=*/{0}).phase, phase);
    EXPECT_EQ(workers.Sync(/*absent=*/{0}).phase, phase);
    EXPECT_EQ(workers.Sync({}, {0, 1}).phase, phase);
  }
  EXPECT_EQ(workers.Sync({1}).phase, TrainPhase::kFinished);
  EXPECT_EQ(workers.Sync({0}, {1}).phase, TrainPhase::kFinished);
}

TEST(Plan, ARunStopsOnlyOnceItIsSaved) {
  SimulatedWorkers workers({{5, 5}, {/*epochs=*/1}});
  EXPECT_EQ(workers.Sync().phase, TrainPhase::kBegin);
  EXPECT_EQ(workers.Sync({}, {}, /*stop=*/true).phase, TrainPhase::kSave);
  EXPECT_EQ(workers.Sync({0}).phase, TrainPhase::kSave);
  EXPECT_EQ(workers.Sync({0}).phase, TrainPhase::kStopped);
}

TEST(Plan, WhoeverComesAndGoesEveryBatchIsFinishedInEveryEpoch) {
  for (uint64_t seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const size_t ranks = 1 + random.Below(8);
    const auto random_sizes = [&](size_t shards) {
      std::vector<uint64_t> sizes(shards);
      for (uint64_t& size : sizes) size = random.Below(60);
      ++sizes[0];
      return sizes;
    };
    // The first epoch may be that of a run that had another number of workers.
    const bool is_stream = seed % 4 == 3;
    const std::vector<uint64_t> sizes = random_sizes(ranks);
    const std::vector<uint64_t> first_sizes =
        seed % 4 == 2 ? random_sizes(1 + random.Below(8)) : sizes;
    RunSpec spec{
        is_stream ? std::vector(ranks, kUnknownSize) : sizes, {3}, random.Below(20), kTenSteps};
    spec.async = seed % 3 > 0;
    spec.access = is_stream || seed % 3 == 2 ? ShardAccess::kSequential : ShardAccess::kRandom;
    const uint64_t total = std::reduce(first_sizes.begin(), first_sizes.end()) +
                           2 * std::reduce(sizes.begin(), sizes.end());

    SimulatedWorkers workers(spec);
    workers.start.batches.resize(first_sizes.size());
    (is_stream ? workers.stream_sizes : workers.start_shard_sizes) = first_sizes;
    std::set<std::array<uint64_t, 3>> finished;
    for (int syncs = 0; workers.plan().phase != TrainPhase::kFinished; ++syncs) {
      ASSERT_LT(syncs, 5000) << seed;
      const Plan last = workers.plan();
      for (double& seconds : workers.seconds_per_batch)
        seconds = spec.async ? std::pow(3, random.Below(5)) / 9 : 1;
      Ranks absent;
      Ranks newcomers;
      for (size_t rank = 0; rank < ranks; ++rank) {
        if (random.Below(4) == 0) absent.insert(rank);
        if (random.Below(8) == 0) newcomers.insert(rank);
      }
      absent.erase(random.Below(ranks));
      for (size_t rank = 0; rank < ranks; ++rank) {
        const auto [shard, first, count, seconds] = last.ranges[rank];
        if (count == 0) continue;
        ASSERT_LE(first + workers.BatchesOf(rank),
                  (last.position.epoch == 0 ? first_sizes : sizes).at(shard))
            << seed;
        ASSERT_TRUE(last.present[rank] != 0) << seed;
        if (absent.contains(rank) || newcomers.contains(rank)) continue;
        for (uint64_t i = 0; i < workers.BatchesOf(rank); ++i)
          finished.insert({last.position.epoch, shard, first + i});
      }
      workers.Sync(absent, newcomers);
    }
    EXPECT_EQ(finished.size(), total) << seed;
    EXPECT_EQ(workers.plan().position.examples, total) << seed;
  }
}

TEST(Plan, AnEpochEndsWithoutTheDataThatOnlyALostWorkerHas) {
  for (const bool async : {false, true}) {
    SimulatedWorkers workers({.shard_sizes = std::vector(3, kUnknownSize),
                              .length = {2},
                              .async = async,
                              .access = ShardAccess::kOwnerOnly});
    workers.stream_sizes = {5, 100, 30};
    while (workers.Sync({1}).phase != TrainPhase::kFinished) continue;
    EXPECT_EQ(workers.plan().position.examples, 2 * 35);
  }
}

TEST(Plan, TheLoadIsMadeAgainForAWorkerThatCameTooLateForIt) {
  SimulatedWorkers workers({{1, 1}, {/*epochs=*/1}});
  workers.Sync();
  EXPECT_EQ(workers.Sync({}, /*newcomers=*/{1}).phase, TrainPhase::kBegin);
  EXPECT_EQ(workers.Sync(/*absent=*/{1}).phase, TrainPhase::kTrain);
}

TEST(Plan, SavesByTheClockTakeATwentiethOfTheRun) {
  for (const double save_seconds : {0.01, 3.0, 60.0}) {
    SimulatedWorkers workers({.shard_sizes = {100'000}, .length = {1}});
    workers.save_seconds = save_seconds;
    workers.Finish();
    // The first and the last come on top.
    const auto saves = static_cast<double>(workers.checkpoints - 2);
    EXPECT_LE(saves * save_seconds, workers.clock / 20);
    EXPECT_GE(saves + 1, 100'000 / std::max(5.0, 19 * save_seconds));
  }
}

TEST(Plan, ASaveThatKeepsFailingIsTriedEverMoreSeldom) {
  SimulatedWorkers workers({.shard_sizes = {10'000}, .length = {1}});
  workers.saves_succeed = false;
  int saves = 0;
  while (workers.Sync().phase != TrainPhase::kFinished)
    saves += workers.plan().phase == TrainPhase::kSave ? 1 : 0;
  EXPECT_EQ(saves, 11);
}

EpochHistory HistoryOf(std::vector<double> losses, uint64_t steps, uint64_t patience) {
  SimulatedWorkers workers({.shard_sizes = {steps}, .length = {losses.size(), patience}});
  workers.figures = std::move(losses);
  return workers.Finish().position.history;
}

TEST(Plan, ARunEndsAfterEnoughEpochsAndStepsWithoutAGain) {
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

TEST(Plan, AMetricMayBeBetterWhenItIsHigher) {
  SimulatedWorkers workers({.shard_sizes = {1}, .length = {100, 2, /*patience_steps=*/0}});
  workers.start.history.monitor = {"recall", /*higher_is_better=*/true};
  workers.figures = {0.1, 0.5, 0.4, 0.6, 0.2, 0.6, 0.9};
  const EpochHistory history = workers.Finish().position.history;
  EXPECT_EQ(history.last.epoch, 6);
  EXPECT_EQ(history.best.epoch, 4);
}

TEST(RunRecord, SurvivesJsonExactly) {
  Position position{2, 77, {3, 4}, {0.1, 1e-300}, 7, uint64_t{1} << 60, 1.0 / 3, {1, 2, 3}};
  position.history = {{2, 70, 0.3, Evaluation{9, 0.7, {{"auc", 0.5}, {"recall", 0.25}}}},
                      {1, 35, 0.4, Evaluation{9, 0.1}},
                      5,
                      {},
                      {"recall", true}};
  const RunRecord record{position, {9, 2, 0}, {{"a", 1}}, {{"b", 2}}};
  const RunRecord read = Must(RunRecord::FromJson(nlohmann::json::parse(record.ToJson().dump())));
  EXPECT_TRUE(read.position == position);
  EXPECT_EQ(read.ToJson(), record.ToJson());
  EXPECT_ERROR(RunRecord::FromJson({{"position", "x"}}), "cannot be read");
}

TEST(RunRecord, AnEpochIsDividedAnewOnlyWhereThatIsExact) {
  const auto on_three_workers = [](const std::vector<uint64_t>& done, bool round_robin) {
    const DataSpec data{
        .shard_sizes =
            [](const Division& division) { return RoundRobinSizes(20, division.shards); },
        .round_robin = round_robin};
    const Position saved{.batches = done, .losses = {1, 2}};
    const Position position = Must(ResumedPosition(saved, data, {5}, 3, true));
    EXPECT_THAT(position.losses, ElementsAre(3, 0, 0));
    return position.batches;
  };
  EXPECT_THAT(on_three_workers({4, 3}, true), ElementsAre(3, 2, 2));
  EXPECT_THAT(on_three_workers({1, 6}, true), ElementsAre(1, 6));
  EXPECT_THAT(on_three_workers({4, 3}, false), ElementsAre(4, 3));
  EXPECT_THAT(on_three_workers({0, 0}, false), ElementsAre(0, 0, 0));
  EXPECT_THAT(on_three_workers({10, 10}, false), ElementsAre(7, 7, 6));
}

TEST(RunSettings, SamplesDifferIfAQuarterOfAFieldThatBothHaveDoes) {
  const auto check = [](const char* saved) {
    const RunSettings settings{
        .data = nlohmann::json::parse(R"({"set": {"x": [1, 2, 3, 4, 5, 6, 7, 8]}})")};
    return settings.CheckCanResume({{"set", nlohmann::json::parse(saved)}}, {});
  };
  EXPECT_OK(check(R"({"x": [1, 2, 3, 4, 5, 6, 7, 0]})"));
  EXPECT_OK(check(R"({"y": [0, 0, 0, 0, 0, 0, 0, 0]})"));
  EXPECT_ERROR(check(R"({"x": [1, 2, 3, 4, 5, 6, 0, 0]})"), "set has changed");
}

}  // namespace
}  // namespace kvtrain::loop
