// Workers that come to a job that is running.
#include <atomic>
#include <thread>

#include "kvstore/membership/member.h"
#include "tests/support/files.h"
#include "tests/support/job.h"
#include "tools/launch/embedded_cluster.h"

namespace kvtrain {
namespace {

// Worker 1 starts with the job, and then falls silent without having pushed.
class LateWorker : public testing::Test {
 protected:
  std::unique_ptr<KVStore> StartWithoutWorkerOne(const JobShape& shape) {
    cluster_ = Must(EmbeddedCluster::Start(shape, 6s, EmbeddedCluster::Transport::kLoopback));
    const Options options = cluster_->ForWorker(1);
    const Member doomed(*options.network,
                        {DescribeSelf(proto::ROLE_WORKER, 1), 2, options.scheduler, 60s});
    return Join(0);
  }

  std::unique_ptr<KVStore> Join(int rank, std::chrono::milliseconds timeout = 60s) {
    return Must(create("dist_sync", cluster_->ForWorker(rank, {.timeout = timeout})));
  }

  static float Sum(KVStore& kv, float own) {
    Floats values(3, own);
    EXPECT_OK(kv.pushpull("w", values, values));
    return values[0];
  }

  std::unique_ptr<EmbeddedCluster> cluster_;
};

TEST_F(LateWorker, IsLeftBehindAndTakenBackAtABarrierThatAdmits) {
  const auto first = StartWithoutWorkerOne({.workers = 2, .servers = 2, .min_workers = 1});
  ASSERT_OK(first->init("w", Floats(3)));
  EXPECT_EQ(Sum(*first, 5), 5);
  EXPECT_THAT(Must(first->all_gather("plan", "go on")), ElementsAre("go on", std::nullopt));
  ASSERT_OK(first->join());
  EXPECT_FALSE(first->restarted());

  const auto late = Join(1);
  EXPECT_TRUE(late->restarted());
  EXPECT_ERROR(late->init("w", Floats(4)), "is declared as");
  ASSERT_OK(late->init("w", Floats(3, 9)));
  EXPECT_THAT(Pulled(*late, "w", 3), Each(5));
  EXPECT_THAT(Must(late->last_gather("plan")), ElementsAre("go on", std::nullopt));

  std::jthread pusher([&] { EXPECT_EQ(Sum(*late, 10), 11); });
  for (int step = 0; step < 100; ++step) {
    ASSERT_OK(first->barrier({.admits = false}));
    ASSERT_EQ(Sum(*first, 1), 1);
  }
  for (float sum = 1; sum == 1; sum = Sum(*first, 1)) ASSERT_OK(first->barrier());
}

TEST_F(LateWorker, IsWaitedForWhereTheJobNeedsAll) {
  const auto first = StartWithoutWorkerOne({.workers = 2, .servers = 2, .max_restarts = 1});
  ASSERT_OK(first->init("w", Floats(3)));
  std::atomic<bool> restarting = false;
  std::jthread other([&] {
    EXPECT_EQ(Sum(*first, 1), 1);
    EXPECT_TRUE(restarting);
    EXPECT_OK(first->close());
  });
  // Past the liveness period, but within the timeout.
  std::this_thread::sleep_for(4s);
  restarting = true;
  const auto late = Join(1);
  ASSERT_OK(late->init("w", Floats(3)));
  EXPECT_EQ(Sum(*late, 10), 10);
  EXPECT_OK(late->close());
}

TEST_F(LateWorker, GetsNoSavedPositionUnlessTheValuesHaveBeenLoaded) {
  const Scratchpad pad;
  const std::string folder = pad.Path("checkpoints");
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(3, 7)));
    ASSERT_OK(kv.save(folder, {.extra = "5"}));
  });
  const auto first = StartWithoutWorkerOne({.workers = 2, .servers = 2, .min_workers = 1});
  ASSERT_OK(first->init("w", Floats(3)));
  ASSERT_OK(first->barrier());

  const auto late = Join(1, 2s);
  ASSERT_OK(late->init("w", Floats(3)));
  EXPECT_ERROR(late->resume(folder), "no worker has loaded the checkpoint");
  EXPECT_EQ(Must(first->resume(folder)), "5");
  EXPECT_EQ(Must(late->resume(folder)), "5");
  EXPECT_THAT(Pulled(*late, "w", 3), Each(7));
}

}  // namespace
}  // namespace kvtrain
