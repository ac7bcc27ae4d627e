#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>

#include "tests/support/job.h"
#include "tools/launch/embedded_cluster.h"

namespace kvtrain {
namespace {

TEST(Start, WorkersMayDeclareKeysInOppositeOrders) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    for (const int i : kv.rank() == 0 ? std::vector{1, 2, 3} : std::vector{3, 2, 1}) {
      ASSERT_OK(kv.init(std::to_string(i), Floats(i, static_cast<float>(i + 10 * kv.rank()))));
    }
    for (const int i : {1, 2, 3}) EXPECT_THAT(Pulled(kv, std::to_string(i), i), Each(i));
  });
}

TEST(Start, TwoStoresInOneProcessStayApart) {
  const auto first_cluster = Must(EmbeddedCluster::Start({}, 60s));
  const auto second_cluster = Must(EmbeddedCluster::Start({}, 60s));
  const auto first = Must(create("dist_sync", first_cluster->ForWorker(0)));
  const auto second = Must(create("dist_device_sync", second_cluster->ForWorker(0)));
  ASSERT_OK(first->set_optimizer(optim::SGD{.lr = 1}));
  ASSERT_OK(first->init("w", Floats{1}));
  ASSERT_OK(second->init("w", Floats{2, 2}));
  ASSERT_OK(first->push("w", Floats{5}));
  ASSERT_OK(second->push("w", Floats{7, 8}));
  EXPECT_THAT(Pulled(*first, "w", 1), ElementsAre(-4));
  EXPECT_THAT(Pulled(*second, "w", 2), ElementsAre(7, 8));
}

TEST(Start, OneNameWithTwoShapesIsAnErrorThatQuotesBoth) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    const Floats value(6, 1);
    EXPECT_OK(kv.rank() == 0 ? kv.init("w", value, {.shape = {2, 3}}) : absl::OkStatus());
    ASSERT_OK(kv.barrier());
    const absl::Status clash = kv.init("w", value, {.shape = {3, 2}});
    EXPECT_ERROR(clash, "key 'w' is declared as dense fp32 [2, 3]");
    EXPECT_ERROR(clash, "and as dense fp32 [3, 2]");
    ASSERT_OK(kv.init("w", Floats(6, 9), {.shape = {2, 3}}));
    EXPECT_EQ(Pulled(kv, "w", 6), value);
  });
}

TEST(Start, APullThatOvertakesTheInitWaitsForIt) {
  std::atomic<bool> pulling = false;
  RunJob({.workers = 2}, [&](KVStore& kv) {
    if (kv.rank() == 0) {
      pulling.wait(false);
      std::this_thread::sleep_for(100ms);
      ASSERT_OK(kv.init("w", Floats{5}));
      return;
    }
    Floats out = {0};
    ASSERT_OK(kv.init("w", out));
    Future pull = kv.pull_async("w", out);
    pulling = true;
    pulling.notify_all();
    ASSERT_OK(pull.wait());
    EXPECT_THAT(out, ElementsAre(5));
  });
}

TEST(Start, AWrongArgumentIsTheCallersErrorAndTheStoreLives) {
  RunJob({}, [](KVStore& kv) {
    Floats two(2);
    EXPECT_TRUE(absl::IsNotFound(kv.pull("w", two)));
    EXPECT_ERROR(kv.push("w", two), "unknown key 'w'");
    EXPECT_ERROR(kv.init("w", two, {.shape = {3}}), "the value has 2 values, not 3");
    ASSERT_OK(kv.init("w", Floats{1, 2, 3}));
    EXPECT_ERROR(kv.push("w", two), "key 'w': the gradient has 2 values, not 3");
    EXPECT_ERROR(kv.pushpull("w", Floats(3), two), "key 'w': the output has 2 values, not 3");
    EXPECT_ERROR(kv.push("w", std::vector<double>(3)), "holds fp32, but the gradient is fp64");
    EXPECT_ERROR(kv.push("w", Floats(3), {.weight = -1}), "a weight must be");
    EXPECT_ERROR(kv.push("w", RowSparse{Ids{0}, Floats(1)}), "has no rows");
    EXPECT_ERROR(kv.set_optimizer(optim::Adam{.beta1 = 2}), "beta1 must be below 1");
    EXPECT_ERROR(kv.set_optimizer(optim::Adam{}, {"w", "x"}), "unknown key 'x'");
    EXPECT_ERROR(kv.set_learning_rate(0.1), "set an optimizer");
    ASSERT_OK(kv.push("w", Floats{4, 5, 6}));
    EXPECT_THAT(Pulled(kv, "w", 3), ElementsAre(4, 5, 6));
    ASSERT_OK(kv.close());
    EXPECT_ERROR(kv.push("w", Floats(3)), "the store is closed");
  });
}

TEST(Start, AStallNamesTheKeyAndTheRankToEveryone) {
  std::atomic<bool> reported = false;
  RunJob({.workers = 2, .options = {.timeout = 1s}, .may_fail = true}, [&](KVStore& kv) {
    Floats value = {0};
    ASSERT_OK(kv.init("a", value));
    ASSERT_OK(kv.init("b", value));
    ASSERT_OK(kv.pushpull("a", value, value));
    if (kv.rank() == 1) reported.wait(false);
    const absl::Status status = kv.rank() == 0 ? kv.pushpull("b", value, value) : kv.barrier();
    EXPECT_ERROR(status, "timed out after 1 s: round 1 of key 'b' waits for worker 1");
    reported = true;
    reported.notify_all();
  });
}

TEST(Start, AWorkerThatOnlyComputesIsNotDeclaredDead) {
  // A node is lost after 1 s of silence.
  const auto cluster = Must(EmbeddedCluster::Start({2, 1}, 2s));
  InParallel(2, [&](int rank) {
    const auto kv = Must(create("dist_sync", cluster->ForWorker(rank, {.timeout = 60s})));
    if (rank == 1) std::this_thread::sleep_for(3s);
    EXPECT_OK(kv->barrier());
    EXPECT_OK(kv->close());
  });
}

TEST(Start, AWorkersExceptionFailsTheJob) {
  std::latch both_started(2);
  const auto cluster = Must(EmbeddedCluster::Start({2, 1}, 60s));
  InParallel(2, [&](int rank) {
    try {
      const auto kv = Must(create("dist_sync", cluster->ForWorker(rank)));
      both_started.arrive_and_wait();
      if (rank == 1) throw std::runtime_error("out of data");
      const absl::Status status = kv->barrier();
      EXPECT_ERROR(status, "worker 1 (pid");
      EXPECT_ERROR(status, "failed: it threw an exception");
    } catch (const std::runtime_error&) {
      EXPECT_EQ(rank, 1);
    }
  });
}

TEST(Start, CreateSaysWhatIsWrong) {
  EXPECT_ERROR(create("dist_magic"), "unknown store type 'dist_magic'");
  EXPECT_ERROR(create("dist_sync", {.scheduler = "nowhere"}), "is not HOST:PORT");
  const auto cluster = Must(EmbeddedCluster::Start({2, 1}, 60s));
  Options options = cluster->ForWorker(0);
  options.num_workers = 3;
  EXPECT_ERROR(create("dist_sync", options), "the job has 2 workers, not 3");
}

}  // namespace
}  // namespace kvtrain
