// Servers and workers that join and leave a running job.
#include <algorithm>
#include <vector>

#include "kvstore/membership/copies.h"
#include "kvstore/membership/member_core.h"
#include "tests/scheduler/job_fixture.h"

namespace kvtrain {
namespace {

using namespace std::chrono_literals;

std::vector<int> PrimariesByServer(const proto::Membership& job) {
  std::vector<int> counts(job.server_incarnations_size());
  for (const proto::Placement& each : job.placements()) ++counts[each.primary()];
  return counts;
}

int CountBackups(const proto::Membership& job) {
  return static_cast<int>(std::ranges::count_if(job.placements(), &proto::Placement::has_backup));
}

// Gives each server the memory for that many copies of partitions.
void LimitCopies(uint64_t copies, ScheduledJob& job) {
  job.stats.set_partition_bytes(10);
  job.stats.set_memory_limit(10 * copies);
}

// Lets `seconds` pass, and returns the most copies that any server had meanwhile.
int64_t PeakCopies(int seconds, ScheduledJob& job) {
  int64_t peak = 0;
  job.on_membership = [&](const proto::Membership& membership) {
    for (int server = 0; server < membership.server_incarnations_size(); ++server) {
      const auto has_copy = [server](const auto& each) { return HasCopy(server, each); };
      peak = std::max(peak, std::ranges::count_if(membership.placements(), has_copy));
    }
  };
  job.Advance(std::chrono::seconds(seconds));
  job.on_membership = nullptr;
  return peak;
}

proto::ScaleRequest ScaleTo(uint32_t workers, uint32_t servers) {
  proto::ScaleRequest request;
  request.set_id(uint64_t{workers} << 32 | servers);
  request.set_workers(workers);
  request.set_servers(servers);
  return request;
}

class ResizeWithReplicas : public testing::TestWithParam<int> {};

TEST_P(ResizeWithReplicas, NewServersGetAnEvenShareOfEveryQueueAndNothingElseMoves) {
  ScheduledJob job({.servers = 2, .replicas = GetParam(), .max_servers = 4});
  job.threads = 4;
  job.Advance(2s);
  const proto::Membership before = job.membership();
  job.heartbeating.insert({12, 13});
  job.Advance(10s);

  const proto::Membership& after = job.membership();
  EXPECT_THAT(job.core->Report().moves(), IsEmpty());
  EXPECT_EQ(CountBackups(after), GetParam() == 2 ? 48 : 0);
  std::vector<int> by_link(16);
  for (int partition = 0; partition < 48; ++partition) {
    const uint32_t primary = after.placements(partition).primary();
    EXPECT_TRUE(primary >= 2 || primary == before.placements(partition).primary());
    EXPECT_EQ(QueueOf(partition, after), QueueOf(partition, before));
    ++by_link.at(size_t{primary} * 4 + QueueOf(partition, after));
  }
  EXPECT_THAT(by_link, testing::Each(3));
}

TEST_P(ResizeWithReplicas, ALeavingServerStaysUntilItsCopiesAreElsewhere) {
  ScheduledJob job({.servers = 3, .replicas = GetParam()});
  job.Advance(2s);
  job.rebuilds = false;
  job.leaving.insert(10);
  job.Advance(20s);
  EXPECT_EQ(job.SendHeartbeat(10).job().node_phase(), proto::PHASE_STARTING);
  EXPECT_THAT(job.core->Report().moves(), testing::Not(IsEmpty()));
  EXPECT_EQ(job.core->Report().exposed_partitions(), 0);

  job.Restart();
  job.rebuilds = true;
  job.Advance(10s);
  EXPECT_EQ(job.SendHeartbeat(10).job().node_phase(), proto::PHASE_FINISHED);
  EXPECT_THAT(PrimariesByServer(job.membership()), ElementsAre(0, 24, 24));
  EXPECT_EQ(CountBackups(job.membership()), GetParam() == 2 ? 48 : 0);
  const proto::StatusReport report = job.core->Report();
  EXPECT_TRUE(report.nodes(0).left() && !report.nodes(0).lost());
  EXPECT_EQ(job.failure(), "");
}

TEST_P(ResizeWithReplicas, TheLastServersKeepTheirCopiesUntilAnotherComes) {
  ScheduledJob job({.servers = 2, .replicas = GetParam(), .max_servers = 3});
  job.Advance(2s);
  job.leaving = {10, 11};
  job.Advance(10s);
  EXPECT_EQ(job.SendHeartbeat(11).job().node_phase(), proto::PHASE_STARTING);
  job.heartbeating.insert(12);
  job.Advance(10s);
  EXPECT_THAT(PrimariesByServer(job.membership()), ElementsAre(0, 0, 48));
  EXPECT_THAT(job.membership().server_incarnations(), ElementsAre(0, 0, 12));
}

TEST_P(ResizeWithReplicas, TheLossOfADestinationCallsItsMovesOff) {
  ScheduledJob job({.servers = 2, .replicas = GetParam(), .max_servers = 3});
  job.Advance(2s);
  job.rebuilds = false;
  job.heartbeating.insert(12);
  job.Advance(2s);
  ASSERT_THAT(job.core->Report().moves(), testing::Not(IsEmpty()));
  job.Kill(12);
  EXPECT_THAT(job.core->Report().moves(), IsEmpty());
  EXPECT_THAT(PrimariesByServer(job.membership()), ElementsAre(24, 24, 0));
  EXPECT_EQ(job.failure(), "");
}

TEST_P(ResizeWithReplicas, AServerThatDiesAsItIsHandedTheLastCopiesTakesNoneWithIt) {
  ScheduledJob job({.servers = 2, .replicas = GetParam(), .max_servers = 3});
  job.Advance(2s);
  job.leaving = {10, 11};
  job.Advance(5s);
  job.drains = false;
  job.heartbeating.insert(12);
  job.Advance(5s);
  job.heartbeating.erase(12);
  job.drains = true;
  job.Advance(2s);
  ASSERT_THAT(PrimariesByServer(job.membership()), ElementsAre(0, 0, 48));
  job.Kill(12);
  EXPECT_EQ(job.failure(), "");
  EXPECT_EQ(PrimariesByServer(job.membership())[2], 0);
}

INSTANTIATE_TEST_SUITE_P(Copies, ResizeWithReplicas, testing::Values(1, 2));

TEST(Resize, LastCopiesThatFitNowhereStayUntilAnotherServerComes) {
  ScheduledJob job({.servers = 2, .max_servers = 3});
  LimitCopies(30, job);
  job.Advance(2s);
  job.leaving.insert(10);
  EXPECT_EQ(PeakCopies(10, job), 24);
  EXPECT_EQ(job.SendHeartbeat(10).job().node_phase(), proto::PHASE_STARTING);
  job.heartbeating.insert(12);
  EXPECT_EQ(PeakCopies(10, job), 24);
  EXPECT_THAT(PrimariesByServer(job.membership()), ElementsAre(0, 24, 24));
}

TEST(Resize, BackupsThatDoNotFitWaitForTheServersReplacement) {
  for (const int threads : {1, 4}) {
    for (const bool killed : {false, true}) {
      SCOPED_TRACE(testing::Message() << threads << " threads, killed: " << killed);
      ScheduledJob job({.servers = 4, .replicas = 2});
      job.threads = threads;
      LimitCopies(28, job);
      job.Advance(2s);
      if (killed) job.Kill(10);
      job.leaving.insert(10);
      EXPECT_EQ(PeakCopies(10, job), 24);
      EXPECT_THAT(job.membership().server_incarnations(), ElementsAre(0, 11, 12, 13));
      EXPECT_EQ(job.core->Report().exposed_partitions(), 24);

      job.heartbeating.erase(10);
      job.heartbeating.insert(110);
      EXPECT_LE(PeakCopies(10, job), 28);
      EXPECT_THAT(PrimariesByServer(job.membership()), testing::Each(12));
      EXPECT_EQ(job.core->Report().exposed_partitions(), 0);
      EXPECT_EQ(job.failure(), "");
    }
  }
}

TEST(Resize, BackupsShareTheirPrimarysHostRatherThanOverfillTheOtherHost) {
  ScheduledJob job({.servers = 4, .replicas = 2});
  LimitCopies(36, job);
  job.Advance(2s);
  job.Kill(10);
  EXPECT_EQ(PeakCopies(10, job), 36);
  EXPECT_EQ(job.core->Report().exposed_partitions(), 0);
}

TEST(Resize, AReplacementWaitsForTheRankOfALeavingServer) {
  ScheduledJob job({.servers = 2});
  job.Advance(2s);
  job.rebuilds = false;
  job.leaving.insert(11);
  job.Advance(1s);
  job.heartbeating.insert(111);
  job.Advance(200s);
  EXPECT_THAT(job.SendHeartbeat(111).job().detail(), HasSubstr("the rank of server 1"));
  job.rebuilds = true;
  job.Advance(10s);
  EXPECT_THAT(job.membership().server_incarnations(), ElementsAre(10, 111));
  EXPECT_THAT(PrimariesByServer(job.membership()), ElementsAre(24, 24));
}

TEST(Resize, APreferredNewcomerReplacesALiveProcessThatHasNoLastCopy) {
  for (const int replicas : {1, 2}) {
    ScheduledJob job({.servers = 2, .replicas = replicas, .max_restarts = 1});
    job.core->PreferNewcomers();
    job.Advance(2s);
    job.heartbeating.insert({111, 120});
    job.Advance(200s);
    EXPECT_EQ(job.failure(), "");
    EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(120));
    EXPECT_TRUE(job.SendHeartbeat(20).has_refusal());
    EXPECT_THAT(job.membership().server_incarnations(), ElementsAre(10, replicas == 2 ? 111 : 11));
    EXPECT_FALSE(job.SendHeartbeat(111).has_refusal());
  }
}

TEST(Resize, RanksBeyondTheStartJoinOnlyOnceTheJobRuns) {
  ScheduledJob job({.workers = 2, .max_workers = 3});
  job.heartbeating = {10, 20, 22};
  job.Advance(5s);
  EXPECT_EQ(job.core->Awaited(), "worker 1");
  job.heartbeating.insert(21);
  job.Advance(2s);
  EXPECT_THAT(job.membership().initial_workers(), ElementsAre(20, 21, 0));
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 21, 22));
  EXPECT_THAT(job.SendHeartbeat(23).refusal().message(), HasSubstr("at most 3 workers"));
}

TEST(Resize, AWorkerThatLeavesFreesItsRank) {
  ScheduledJob job({.workers = 2, .min_workers = 1});
  job.Advance(2s);
  job.heartbeating.erase(21);
  job.leaving.insert(21);
  EXPECT_EQ(job.SendHeartbeat(21, proto::PHASE_FINISHED).job().node_phase(), proto::PHASE_FINISHED);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 0));
  job.SendHeartbeat(121);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(20, 121));
}

TEST(Resize, ASizeThatTheJobCannotHaveIsRefused) {
  ScheduledJob job({.workers = 3, .servers = 2, .min_workers = 2, .max_workers = 4});
  LimitCopies(40, job);
  job.Advance(2s);
  const auto refusal = [&](uint32_t workers, uint32_t servers) {
    Message message;
    *message.header.mutable_scale_request() = ScaleTo(workers, servers);
    return job.Send(0, message).refusal().message();
  };
  EXPECT_THAT(refusal(4, 0), HasSubstr("no launcher"));
  Message query;
  query.header.mutable_status_query()->set_from_launcher(true);
  job.Send(0, query);
  EXPECT_THAT(refusal(5, 0), HasSubstr("--max-workers"));
  EXPECT_THAT(refusal(1, 0), HasSubstr("--min-workers"));
  EXPECT_THAT(refusal(0, 3), HasSubstr("--max-servers"));
  EXPECT_THAT(refusal(0, 1), HasSubstr("480 bytes, and --server-memory allows 400"));
  EXPECT_FALSE(job.core->Report().has_scale());
  EXPECT_EQ(refusal(4, 2), "");
  EXPECT_EQ(job.core->Report().scale().workers(), 4);
}

}  // namespace
}  // namespace kvtrain
