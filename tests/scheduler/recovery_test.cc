// What the scheduler makes of losses in a job that is meant to survive them.
#include "tests/scheduler/job_fixture.h"

namespace kvtrain {
namespace {

using namespace std::chrono_literals;

// By server: its primaries and its backups.
std::vector<std::pair<int, int>> Copies(const ScheduledJob& job) {
  std::vector<std::pair<int, int>> copies;
  const proto::StatusReport report = job.core->Report();
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    if (entry.node().role() == proto::ROLE_SERVER)
      copies.emplace_back(entry.primaries(), entry.backups());
  }
  return copies;
}

TEST(Recovery, SecondCopiesAreEvenAndOnAnotherHost) {
  ScheduledJob job({.workers = 1, .servers = 4, .replicas = 2});
  job.Advance(1min);
  EXPECT_EQ(job.membership().epoch(), 1);
  EXPECT_THAT(Copies(job), Each(std::pair(12, 12)));
  for (const proto::Placement& placement : job.membership().placements()) {
    EXPECT_NE(placement.primary() / 2, placement.backup() / 2);
  }
}

TEST(Recovery, BackupsTakeOverAndARestartedServerGetsItsShare) {
  ScheduledJob job({.workers = 1, .servers = 2, .replicas = 2});
  job.Advance(1s);
  job.Kill(11);
  EXPECT_EQ(job.core->Report().exposed_partitions(), 48);
  job.heartbeating.insert(111);
  job.Advance(4s);
  EXPECT_THAT(Copies(job), Each(std::pair(24, 24)));
  job.Kill(10);
  EXPECT_EQ(job.failure(), "");
  EXPECT_THAT(Copies(job), ElementsAre(std::pair(0, 0), std::pair(48, 0)));
}

TEST(Recovery, PlacementSettlesEvenlyWithBackupsOnOtherHosts) {
  for (const int servers : {3, 4, 6}) {
    ScheduledJob job({.workers = 1, .servers = servers, .replicas = 2});
    job.Advance(1s);
    for (const uint64_t lost : {11, 12}) {
      job.Kill(lost);
      job.Advance(3s);
      job.heartbeating.insert(100 + lost);
    }
    job.Advance(20s);
    const uint64_t epoch = job.membership().epoch();
    job.Advance(20s);
    EXPECT_EQ(job.membership().epoch(), epoch);
    EXPECT_EQ(job.core->Report().exposed_partitions(), 0);
    for (const auto& [primaries, backups] : Copies(job)) EXPECT_EQ(primaries, 48 / servers);
    for (const proto::Placement& placement : job.membership().placements()) {
      EXPECT_NE(placement.primary() / 2, placement.backup() / 2);
    }
  }
}

TEST(Recovery, AHandoverWaitsForItsPrimaryAndEndsWithEitherServer) {
  for (const uint64_t lost : {10, 111}) {
    ScheduledJob job({.workers = 1, .servers = 2, .replicas = 2});
    job.drains = false;
    job.Advance(1s);
    job.Kill(11);
    job.heartbeating.insert(111);
    job.Advance(5s);
    job.Restart();
    job.Advance(1s);
    EXPECT_NE(job.membership().placements(1).handover_since(), 0);
    EXPECT_THAT(Copies(job), ElementsAre(std::pair(48, 0), std::pair(0, 48)));
    job.Kill(lost);
    EXPECT_EQ(job.failure(), "");
    EXPECT_EQ(job.membership().placements(1).handover_since(), 0);
    EXPECT_EQ(job.membership().placements(1).primary(), lost == 10 ? 1 : 0);
  }
}

TEST(Queues, FollowTheServerWithFewestThreadsAndThePartitions) {
  const auto queues = [](int servers, uint32_t threads, int partitions = 48) {
    ScheduledJob job({.workers = 1, .servers = servers, .partitions = partitions});
    job.threads = threads;
    job.Advance(1s);
    return job.membership().queues();
  };
  EXPECT_EQ(queues(1, 0), 1);
  EXPECT_EQ(queues(2, 8), 8);
  EXPECT_EQ(queues(8, 64), 6);
  // With 32, the fullest queue would have two partitions all the same.
  EXPECT_EQ(queues(1, 64), 24);
  EXPECT_EQ(queues(8, 64, 1024), 16);
}

TEST(Recovery, LosingBothCopiesFailsTheJobAndSaysSo) {
  ScheduledJob job({.workers = 1, .servers = 2, .replicas = 2});
  job.rebuilds = false;
  job.Advance(1s);
  job.Kill(11);
  job.heartbeating.insert(111);
  job.Advance(3s);
  job.Kill(10);
  EXPECT_EQ(job.failure(),
            "server 0 (pid 10 on host0) was killed, and it had the last copy of 48 partitions: "
            "both copies are lost");
}

TEST(Recovery, TwoSilentCopiesAreWaitedForUntilOneIsBack) {
  ScheduledJob job({.workers = 1, .servers = 2, .replicas = 2});
  job.Advance(1s);
  job.heartbeating = {20};
  job.Advance(1min);
  EXPECT_EQ(job.membership().epoch(), 1);
  job.heartbeating.insert(11);
  job.Advance(1s);
  EXPECT_THAT(job.membership().server_incarnations(), ElementsAre(0, 11));
  EXPECT_ERROR(FromProto(job.SendHeartbeat(10).refusal()), "the job went on, as server 0");

  job.heartbeating = {20};
  job.Advance(3min);
  EXPECT_THAT(job.failure(), HasSubstr("both copies are lost"));
}

TEST(Recovery, ARestartedWorkerGetsItsRankAndTheOldOneIsRefused) {
  ScheduledJob job({.workers = 2, .max_restarts = 1});
  job.Advance(1s);
  job.heartbeating.erase(21);
  EXPECT_EQ(job.SendHeartbeat(121).job().detail(), "the rank of worker 1 (pid 21 on host0)");
  job.heartbeating.insert(121);
  job.Advance(4s);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 121));
  job.Restart();
  EXPECT_ERROR(FromProto(job.SendHeartbeat(21).refusal()), "it was replaced");
  job.Kill(21);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 121));
}

TEST(Recovery, APauseOfTheSchedulerDoesNotKeepAReplacementOut) {
  ScheduledJob job({.workers = 2, .max_restarts = 1});
  job.Advance(1s);
  job.heartbeating = {10, 20, 121};
  job.Advance(1s);
  job.Pause(20s);
  EXPECT_FALSE(job.SendHeartbeat(121).has_refusal());
  job.Advance(12s);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 121));
}

TEST(Recovery, ASecondProcessWithALiveOnesRankWaitsAndIsThenRefused) {
  ScheduledJob job({.workers = 2, .max_restarts = 1});
  job.Advance(1s);
  job.heartbeating.insert(121);
  job.Advance(2min);
  EXPECT_THAT(job.SendHeartbeat(121).job().detail(), HasSubstr("the rank of worker 1"));
  job.Advance(1min);
  EXPECT_ERROR(FromProto(job.SendHeartbeat(121).refusal()), "already has worker 1 (pid 21");
  EXPECT_EQ(job.membership().epoch(), 1);
}

TEST(Recovery, TheJobWaitsForAWorkerThatItNeedsButNotForever) {
  ScheduledJob job({.workers = 2, .max_restarts = 1});
  job.Advance(1s);
  job.Kill(21);
  job.Advance(4min);
  EXPECT_EQ(job.membership().epoch(), 1);
  job.Advance(2min);
  EXPECT_EQ(job.failure(), "gave up waiting for worker 1 to come back after 300 s");
}

TEST(Recovery, TheWaitForAWorkerLastsWhileAnotherMakesProgress) {
  ScheduledJob job({.workers = 2, .max_restarts = 1});
  job.Advance(1s);
  job.Kill(21);
  job.working = {20};
  job.Advance(20min);
  EXPECT_EQ(job.failure(), "");
  job.working.clear();
  job.Advance(6min);
  EXPECT_THAT(job.failure(), HasSubstr("gave up waiting for worker 1"));
  job.Restart();
  EXPECT_TRUE(job.core->Report().restartable());
}

TEST(Recovery, OnlyAFailureThatALossExplainsIsRestartable) {
  const auto is_restartable = [](absl::StatusCode code, bool after_loss) {
    ScheduledJob job({.workers = 2, .max_restarts = 1});
    job.Advance(1s);
    if (after_loss) job.Kill(21);
    job.error_code = code;
    job.SendHeartbeat(20, proto::PHASE_FAILED);
    EXPECT_THAT(job.failure(), HasSubstr("worker 0"));
    return job.core->Report().restartable();
  };
  EXPECT_TRUE(is_restartable(absl::StatusCode::kUnavailable, false));
  EXPECT_TRUE(is_restartable(absl::StatusCode::kDeadlineExceeded, true));
  EXPECT_FALSE(is_restartable(absl::StatusCode::kDeadlineExceeded, false));
  EXPECT_FALSE(is_restartable(absl::StatusCode::kAborted, true));
}

TEST(Recovery, TheJobGoesOnDownToMinWorkers) {
  ScheduledJob job({.workers = 3, .min_workers = 2});
  job.Advance(1s);
  job.Kill(20);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(0, 21, 22));
  job.Kill(22);
  EXPECT_THAT(job.failure(), HasSubstr("leaves fewer than the 2 workers that the job needs"));
}

TEST(Recovery, AJobStartsWithoutALateWorkerButNotWithoutRankZero) {
  ScheduledJob job({.workers = 3, .min_workers = 1});
  job.heartbeating = {10, 21};
  job.Advance(1min);
  EXPECT_EQ(job.membership().epoch(), 0);
  job.heartbeating.insert(20);
  job.Advance(12s);
  EXPECT_THAT(job.membership().initial_workers(), ElementsAre(20, 21, 0));
  job.heartbeating.clear();
  job.SendHeartbeat(20, proto::PHASE_FINISHED);
  EXPECT_EQ(job.SendHeartbeat(21, proto::PHASE_FINISHED).job().phase(), proto::PHASE_FINISHED);
  EXPECT_EQ(job.SendHeartbeat(22).job().phase(), proto::PHASE_FINISHED);
}

TEST(Recovery, ARestartedSchedulerListensForAWholePeriodAndItsEpochsKeepRising) {
  ScheduledJob job({.workers = 3, .min_workers = 1});
  job.Advance(1s);
  job.Kill(22);
  job.heartbeating = {10, 20, 121};
  job.Restart();
  job.Advance(9s);
  EXPECT_EQ(job.membership().epoch(), 2);
  job.Advance(3s);
  EXPECT_GT(job.membership().epoch(), 2);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 121, 0));
}

}  // namespace
}  // namespace kvtrain
