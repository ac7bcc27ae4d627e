#include <gtest/gtest.h>

#include <chrono>
#include <numeric>
#include <optional>
#include <vector>

#include "kernels/random.h"
#include "worker/loop/data_spec.h"
#include "worker/loop/plan.h"
#include "worker/report/stream_reports.h"

namespace kvtrain::loop {
namespace {

// Follows a stream's plans, with workers that are lost and come back at random. Batches have one
// example.
class FlakyStreamRun {
 public:
  static constexpr size_t kWorkers = 3;

  FlakyStreamRun(uint64_t seed, uint64_t segments) : random_(seed), segments_left_(segments) {}

  void Sync(bool stop) {
    std::vector<WorkerStatus> statuses(kWorkers);
    const size_t survivor = random_.Below(kWorkers);
    for (size_t rank = 0; rank < kWorkers; ++rank) {
      if (rank != survivor && random_.Below(8) == 0) continue;
      WorkerStatus& status =
          statuses[rank] = {.present = true, .wish = stop ? StopWish::kStop : StopWish::kNone};
      status.finished = plan.present[rank] != 0;
      if (plan.phase == TrainPhase::kRead && random_.Below(10) == 0) status.finished = false;
      if (status.finished) status.batches = status.examples = plan.ranges[rank].count;
    }
    const bool is_done = plan.Leader() < kWorkers && statuses[plan.Leader()].finished;
    const PhaseResult result = is_done ? Lead() : PhaseResult();
    plan = NextPlan(spec, plan, statuses, result);
  }

  const RunSpec spec{std::vector<uint64_t>(kWorkers), RunLength::Endless()};
  Plan plan = InitialPlan(spec);
  uint64_t committed = 0;
  // The examples in the newest checkpoint, if there is one.
  std::optional<uint64_t> saved;

 private:
  PhaseResult Lead() {
    PhaseResult result{Position::AtStart(kWorkers), spec.shard_sizes};
    if (plan.phase == TrainPhase::kPoll) {
      result.stream_ended = segments_left_ == 0;
      result.publishes = !result.stream_ended && random_.Below(3) == 0;
      if (result.stream_ended || result.publishes) return result;
      result.segment = "segment";
      result.shard_sizes = RoundRobinSizes(1 + random_.Below(20), kWorkers);
    } else if (plan.phase == TrainPhase::kEndEpoch) {
      committed += std::accumulate(plan.shard_sizes.begin(), plan.shard_sizes.end(), uint64_t{0});
      --segments_left_;
    } else if (plan.phase == TrainPhase::kSave) {
      result.in_background = SavesInBackground(spec, plan);
      result.checkpoint = result.in_background ? 0 : 1;
      // The other saves in the background fail.
      if (result.in_background && random_.Below(2) == 0) return result;
      if (result.in_background) result.background_step = static_cast<int64_t>(plan.position.step);
      saved = plan.position.examples;
    }
    return result;
  }

  Random random_;
  uint64_t segments_left_;
};

TEST(StreamPlan, SavesOnlyBetweenSegmentsAndEndsWithAllOfThemSaved) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    FlakyStreamRun run(seed, /*segments=*/10);
    const Plan& plan = run.plan;
    const bool stops = seed % 2 == 0;
    for (uint64_t syncs = 0;
         plan.phase != TrainPhase::kFinished && plan.phase != TrainPhase::kStopped; ++syncs) {
      ASSERT_LT(syncs, 1000);
      run.Sync(stops && syncs == seed % 31);
      if (plan.phase == TrainPhase::kSave) {
        ASSERT_EQ(plan.position.examples, run.committed);
      }
    }
    EXPECT_EQ(plan.phase, stops ? TrainPhase::kStopped : TrainPhase::kFinished);
    EXPECT_EQ(plan.position.epoch == 10, !stops);
    EXPECT_EQ(run.saved, run.committed);
  }
}

TEST(StreamReports, AYearOfSegmentsMakesFewReportsAndLeavesNoneOut) {
  constexpr std::chrono::seconds kGap(20);
  constexpr int64_t kSegments = std::chrono::hours(24 * 365) / kGap;
  StreamReports reports(/*publish_interval=*/std::chrono::seconds(1));
  uint64_t count = 0;
  uint64_t reported = 0;
  for (int64_t segment = 1; segment <= kSegments; ++segment) {
    const auto examples = static_cast<uint64_t>(segment);
    reports.Add({.train_loss = static_cast<double>(segment), .train_examples = examples}, 1);
    const Time now = Time() + segment * kGap;
    if (!reports.IsDue(now)) continue;
    const double loss = reports.Take(now).value_or(EpochReport()).train_loss;
    ASSERT_EQ(2 * loss, static_cast<double>(reported + 1 + examples));
    reported = examples;
    ++count;
  }
  EXPECT_GT(count, 365 * 24 * 12);
  EXPECT_LT(count, 365 * 24 * 12 + 4000);
}

}  // namespace
}  // namespace kvtrain::loop
