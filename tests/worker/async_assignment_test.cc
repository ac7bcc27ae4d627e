// The times here are a simulation's, so they say nothing of the machine.
#include <numeric>

#include "tests/support/checks.h"
#include "tests/worker/simulated_workers.h"

namespace kvtrain::loop {
namespace {

constexpr uint64_t kShardSize = 2000;
constexpr uint64_t kAsyncEpochs = 5;

RunSpec AsyncRunSpec(size_t workers, bool streamed = false) {
  return {.shard_sizes = std::vector<uint64_t>(workers, kShardSize),
          .length = {kAsyncEpochs},
          .async = true,
          .access = streamed ? ShardAccess::kSequential : ShardAccess::kRandom};
}

// The fraction of the workers' combined speed that the run reaches.
double Efficiency(const std::vector<double>& step_times, bool streamed = false) {
  SimulatedWorkers workers(AsyncRunSpec(step_times.size(), streamed));
  workers.seconds_per_batch = step_times;
  const uint64_t batches = workers.Finish().position.examples;
  EXPECT_EQ(batches, kAsyncEpochs * kShardSize * step_times.size());
  double speed = 0;
  for (const double step_time : step_times) speed += 1 / step_time;
  return static_cast<double>(batches) / speed / workers.clock;
}

TEST(AsyncAssignment, NoWorkerWaitsLongForASlowerOne) {
  for (const double slow : {0.001, 0.0015, 0.005, 0.05, 1.0}) {
    EXPECT_GT(Efficiency({0.001, slow}), 0.85) << slow;
    EXPECT_GT(Efficiency({slow, 0.001, 0.0011, 0.001}), 0.85) << slow;
  }
  EXPECT_GT(Efficiency({0.001, 0.02, 0.001}, /*streamed=*/true), 0.85);
}

TEST(AsyncAssignment, FollowsAWorkerThatSlowsDownAndRecovers) {
  SimulatedWorkers workers(AsyncRunSpec(2));
  std::vector<double> epoch_seconds;
  for (const double step_time : {0.001, 0.1, 0.1, 0.001, 0.001}) {
    workers.seconds_per_batch = {0.001, step_time};
    const double start = workers.clock;
    while (workers.Sync().phase != TrainPhase::kEndEpoch) continue;
    epoch_seconds.push_back(workers.clock - start);
  }
  // Alone, the steady one would take 4 s.
  EXPECT_LT(epoch_seconds[1], 4.4);
  EXPECT_LT(epoch_seconds[4], 2.2);
}

TEST(AsyncAssignment, NoOneReadsThroughAStreamToHelpWithItsLastFewBatches) {
  SimulatedWorkers workers(AsyncRunSpec(3, /*streamed=*/true));
  workers.seconds_per_batch = {0.001, 0.0012, 0.0011};
  while (workers.Sync().phase != TrainPhase::kFinished) {
    for (size_t rank = 0; rank < 3; ++rank) {
      const BatchRange& range = workers.plan().ranges[rank];
      EXPECT_TRUE(range.count == 0 || range.shard == rank);
    }
  }
}

TEST(AsyncAssignment, LeavesTheValidationToThoseThatAreNotSlow) {
  SimulatedWorkers workers(AsyncRunSpec(3));
  workers.seconds_per_batch = {0.01, 0.001, 0.0012};
  while (workers.Sync().phase != TrainPhase::kEndEpoch) continue;
  EXPECT_FALSE(workers.plan().ValidationPartOf(0).index);
  for (const size_t rank : {1, 2}) {
    EXPECT_THAT(workers.plan().ValidationPartOf(rank),
                testing::FieldsAre(testing::Optional(rank - 1), 2));
  }
}

}  // namespace
}  // namespace kvtrain::loop
