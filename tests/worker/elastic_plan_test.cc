#include <algorithm>
#include <vector>

#include "kernels/portable.h"
#include "kernels/random.h"
#include "tests/support/checks.h"
#include "tests/worker/simulated_workers.h"

namespace kvtrain::loop {
namespace {

RunSpec ElasticSpec(uint64_t examples, uint64_t batch_size, size_t starting, size_t ranks) {
  const DataSpec data{examples, batch_size, [examples](const Division& division) {
                        return RoundRobinSizes(DivideRoundingUp(examples - division.first_example,
                                                                division.batch_size),
                                               division.shards);
                      }};
  return {.shard_sizes = data.EpochSizes(ranks),
          .length = {/*epochs=*/3},
          .sync_interval = std::chrono::seconds(3),
          .min_save_interval = std::chrono::hours(1),
          .min_to_stay = 1,
          .elastic = Elasticity{data, starting}};
}

// Adds 1 for each example that `rank` trains on under the plan.
void CountExamples(const Plan& plan, size_t rank, std::vector<int>& counts) {
  const Position& position = plan.position;
  const BatchRange& range = plan.ranges[rank];
  for (uint64_t index = range.first; index < range.first + range.count; ++index) {
    const uint64_t first = position.first_example +
                           (index * plan.shard_sizes.size() + range.shard) * position.batch_size;
    ASSERT_LT(first, counts.size());
    for (uint64_t i = first; i < std::min(first + position.batch_size, counts.size()); ++i)
      ++counts[i];
  }
}

TEST(ElasticPlan, EveryExampleIsInEveryEpochAndTwiceOnlyAfterALoss) {
  int changes_within_epochs = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const size_t ranks = 2 + random.Below(6);
    const size_t starting = 1 + random.Below(ranks);
    const uint64_t batch_size = 8 + random.Below(20);
    std::vector<int> counts(1 + random.Below(3000));
    SimulatedWorkers workers(ElasticSpec(counts.size(), batch_size, starting, ranks));
    const bool loses = seed % 2 == 0;
    Ranks absent;
    for (size_t rank = starting; rank < ranks; ++rank) absent.insert(rank);
    for (workers.Sync(absent); workers.plan().phase != TrainPhase::kFinished;) {
      const Plan plan = workers.plan();
      const size_t rank = 1 + random.Below(ranks - 1);
      const uint64_t event = random.Below(6);
      if (event == 0) absent.erase(rank);
      if (event == 1 && loses) absent.insert(rank);
      workers.wishes[rank] = event == 2 ? StopWish::kLeave : StopWish::kNone;
      if (plan.phase == TrainPhase::kTrain) {
        const auto present = static_cast<double>(plan.PresentRanks().size());
        ASSERT_NEAR(static_cast<double>(plan.position.batch_size) * present,
                    static_cast<double>(batch_size * starting), present);
        changes_within_epochs += plan.position.first_example > 0 ? 1 : 0;
        for (const size_t each : plan.PresentRanks()) {
          if (!absent.contains(each)) CountExamples(plan, each, counts);
        }
      } else if (plan.phase == TrainPhase::kEndEpoch) {
        ASSERT_GE(std::ranges::min(counts), 1);
        ASSERT_TRUE(loses || std::ranges::max(counts) == 1);
        std::ranges::fill(counts, 0);
      }
      const Plan& next = workers.Sync(absent);
      for (size_t each = 0; each < ranks; ++each) {
        if (next.present[each] == 0) absent.insert(each);
      }
    }
    EXPECT_EQ(workers.plan().position.epoch, 3);
  }
  EXPECT_GT(changes_within_epochs, 1000);
}

SimulatedWorkers ThreeThatTrain(size_t min_to_stay, size_t min_workers = 1) {
  RunSpec spec = ElasticSpec(10'000, 4, 3, 3);
  spec.min_to_stay = min_to_stay;
  spec.min_workers = min_workers;
  SimulatedWorkers workers(spec);
  while (workers.Sync().phase != TrainPhase::kTrain) continue;
  return workers;
}

TEST(ElasticPlan, SignalsThatReachTheWorkersInTurnStopTheRunWithAllOfThem) {
  SimulatedWorkers workers = ThreeThatTrain(1);
  for (StopWish& wish : workers.wishes) {
    EXPECT_EQ(workers.Sync().phase, TrainPhase::kTrain);
    wish = StopWish::kLeaveSoon;
  }
  EXPECT_EQ(workers.Sync().phase, TrainPhase::kSave);
  EXPECT_THAT(workers.plan().present, ElementsAre(1, 1, 1));
  EXPECT_EQ(workers.Sync().phase, TrainPhase::kStopped);
}

TEST(ElasticPlan, AWorkerLeavesOnlyIfEnoughStayAndNoNewcomerNeedsIt) {
  SimulatedWorkers needed = ThreeThatTrain(3);
  needed.wishes[0] = StopWish::kLeaveSoon;
  EXPECT_EQ(needed.Sync().phase, TrainPhase::kSave);

  SimulatedWorkers spare = ThreeThatTrain(2);
  spare.wishes[0] = StopWish::kLeave;
  EXPECT_THAT(spare.Sync({}, /*newcomers=*/{2}).present, ElementsAre(1, 1, 1));
  EXPECT_THAT(spare.Sync().present, ElementsAre(0, 1, 1));
  EXPECT_EQ(spare.plan().phase, TrainPhase::kTrain);
  EXPECT_EQ(spare.plan().position.batch_size, 6);
}

TEST(ElasticPlan, AWorkerThatHasToBeReplacedLeavesAfterACheckpoint) {
  SimulatedWorkers workers = ThreeThatTrain(1, /*min_workers=*/3);
  workers.wishes[1] = StopWish::kLeave;
  EXPECT_EQ(workers.Sync().phase, TrainPhase::kSave);
  EXPECT_THAT(workers.Sync().present, ElementsAre(1, 1, 1));
  EXPECT_THAT(workers.Sync().present, ElementsAre(1, 0, 1));
  EXPECT_EQ(workers.plan().phase, TrainPhase::kTrain);
  EXPECT_EQ(workers.plan().position.batch_size, 4);
}

TEST(ElasticPlan, StreamedDataIsDividedAgainOnlyBetweenEpochs) {
  RunSpec spec = ElasticSpec(400, 4, 2, 4);
  spec.elastic->data.round_robin = false;
  SimulatedWorkers workers(spec);
  while (workers.Sync({2, 3}).position.step == 0) continue;
  for (; workers.Sync().position.epoch == 0;) {
    EXPECT_THAT(workers.plan().owners, ElementsAre(0, 1));
    EXPECT_EQ(workers.plan().position.batch_size, 4);
  }
  EXPECT_THAT(workers.plan().shard_sizes, ElementsAre(50, 50, 50, 50));
  EXPECT_EQ(workers.plan().position.batch_size, 2);
}

}  // namespace
}  // namespace kvtrain::loop
