// The times here are a simulation's, so they say nothing of the machine.
#include <numeric>

#include "tests/support/checks.h"
#include "tests/worker/simulated_workers.h"

namespace kvtrain::roll {
namespace {

constexpr uint64_t kShare = 2000;
constexpr uint64_t kAsyncEpochs = 5;

RunSpec AsyncRunSpec(size_t workers, bool streamed = false) {
  return {.batches = std::vector<uint64_t>(workers, kShare),
          .length = {kAsyncEpochs},
          .async = true,
          .streamed = streamed};
}

// The share of the workers' combined speed that the run reaches.
double Efficiency(const std::vector<double>& paces, bool streamed = false) {
  SimulatedWorkers workers(AsyncRunSpec(paces.size(), streamed));
  workers.paces = paces;
  const uint64_t batches = workers.Finish().position.examples;
  EXPECT_EQ(batches, kAsyncEpochs * kShare * paces.size());
  double speed = 0;
  for (const double pace : paces) speed += 1 / pace;
  return static_cast<double>(batches) / speed / workers.clock;
}

TEST(AsyncDealing, NoWorkerWaitsLongForASlowerOne) {
  for (const double slow : {0.001, 0.0015, 0.005, 0.05, 1.0}) {
    EXPECT_GT(Efficiency({0.001, slow}), 0.85) << slow;
    EXPECT_GT(Efficiency({slow, 0.001, 0.0011, 0.001}), 0.85) << slow;
  }
  EXPECT_GT(Efficiency({0.001, 0.02, 0.001}, /*streamed=*/true), 0.85);
}

TEST(AsyncDealing, FollowsAWorkerThatSlowsDownAndRecovers) {
  SimulatedWorkers workers(AsyncRunSpec(2));
  std::vector<double> epoch_seconds;
  for (const double pace : {0.001, 0.1, 0.1, 0.001, 0.001}) {
    workers.paces = {0.001, pace};
    const double start = workers.clock;
    while (workers.Call().task != TrainPhase::kEndEpoch) continue;
    epoch_seconds.push_back(workers.clock - start);
  }
  // Alone, the steady one would take 4 s.
  EXPECT_LT(epoch_seconds[1], 4.4);
  EXPECT_LT(epoch_seconds[4], 2.2);
}

TEST(AsyncDealing, NoOneReadsThroughAStreamToHelpWithItsLastFewBatches) {
  SimulatedWorkers workers(AsyncRunSpec(3, /*streamed=*/true));
  workers.paces = {0.001, 0.0012, 0.0011};
  while (workers.Call().task != TrainPhase::kFinished) {
    for (size_t rank = 0; rank < 3; ++rank) {
      const BatchRange& stint = workers.plan().stints[rank];
      EXPECT_TRUE(stint.count == 0 || stint.share == rank);
    }
  }
}

TEST(AsyncDealing, LeavesTheValidationToThoseThatAreNotSlow) {
  SimulatedWorkers workers(AsyncRunSpec(3));
  workers.paces = {0.01, 0.001, 0.0012};
  while (workers.Call().task != TrainPhase::kEndEpoch) continue;
  EXPECT_FALSE(workers.plan().ValidationPart(0));
  for (const size_t rank : {1, 2}) {
    EXPECT_THAT(workers.plan().ValidationPart(rank),
                testing::Optional(testing::FieldsAre(rank - 1, 2)));
  }
}

}  // namespace
}  // namespace kvtrain::roll
