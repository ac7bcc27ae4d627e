#include <array>
#include <atomic>
#include <thread>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

// With it, a push of -1 adds 1.
constexpr optim::SGD kAdd{.lr = 1};

TEST(Rounds, AStagedGradientTakesItsWeightAndScaleFromThePushThatCompletesIt) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    Floats w = {0};
    ASSERT_OK(kv.init("w", w));
    EXPECT_ERROR(kv.pushpull_staged("w", w).wait(), "key 'w' has no staged gradient");
    ASSERT_OK(kv.stage("w", Floats{100}));
    ASSERT_OK(kv.stage("w", Floats{kv.rank() == 0 ? 8.0F : 16.0F}));
    EXPECT_ERROR(kv.pushpull_staged("w", w, {}, NAN).wait(), "a scale must be finite");
    ASSERT_OK(kv.pushpull_staged("w", w, {.weight = kv.rank() == 0 ? 3 : 1}, 0.5).wait());
    EXPECT_EQ(w[0], 5);

    ASSERT_OK(kv.stage("w", Floats{100}));
    ASSERT_OK(kv.pushpull("w", std::nullopt, w));
    EXPECT_EQ(w[0], 5);
    EXPECT_ERROR(kv.pushpull_staged("w", w).wait(), "key 'w' has no staged gradient");
  });
}

TEST(Rounds, AnInterruptEndsAWaitAndFailsTheJob) {
  std::atomic<bool> interrupted = false;
  static thread_local bool listens = false;
  const InterruptCheck check = [] {
    return listens ? absl::CancelledError("it was interrupted") : absl::OkStatus();
  };
  RunJob({.workers = 2, .options = {.check_interrupt = check}, .may_fail = true}, [&](KVStore& kv) {
    Floats w = {0};
    const std::string key = kv.rank() == 0 ? "a" : "b";
    ASSERT_OK(kv.init(key, w));
    ASSERT_OK(kv.barrier());
    listens = kv.rank() == 0;
    Future future = kv.pushpull_async(key, w, w);
    const absl::Status status = future.wait();
    EXPECT_ERROR(status, "it was interrupted");
    EXPECT_TRUE(future.done());
    interrupted = interrupted || absl::IsCancelled(status);
  });
  EXPECT_TRUE(interrupted);
}

TEST(Rounds, UnevenWorkersMatchOneProcessThatWeightsBySampleCount) {
  constexpr std::array kBatches = {10, 7, 0};
  constexpr std::array kBatchSizes = {8.0, 3.0, 5.0};
  const auto gradient = [](int rank, int step, double value) { return value - rank - 0.1 * step; };
  std::vector<double> after_epoch;
  double value = 5;
  double velocity = 0;
  for (int step = 0; step < 30; ++step) {
    double sum = kBatchSizes[0] * gradient(0, step, value);
    if (step % 10 < kBatches[1]) sum += kBatchSizes[1] * gradient(1, step, value);
    velocity = 0.5 * velocity + sum / (step % 10 < kBatches[1] ? 11 : 8);
    value -= 0.1 * velocity;
    if (step % 10 == 9) after_epoch.push_back(value);
  }

  RunJob({.workers = 3}, [&](KVStore& kv) {
    Floats w = {5};
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0.1, .momentum = 0.5}));
    ASSERT_OK(kv.init("w", w));
    for (int epoch = 0; epoch < 3; ++epoch) {
      for (int batch = 0; batch < kBatches[kv.rank()]; ++batch) {
        const Floats g = {static_cast<float>(gradient(kv.rank(), 10 * epoch + batch, w[0]))};
        ASSERT_OK(kv.pushpull("w", g, w, {.weight = kBatchSizes[kv.rank()]}));
      }
      ASSERT_OK(kv.join());
      ASSERT_OK(kv.pull("w", w));
      EXPECT_NEAR(w[0], after_epoch[epoch], 1e-5);
    }
  });
}

TEST(Rounds, ThreePushesOfOneWorkerCloseNoRound) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{0}));
    for (int round = 1; kv.rank() == 0 && round <= 3; ++round) {
      ASSERT_OK(kv.push("w", Floats{static_cast<float>(round)}));
    }
    // The servers now have all three.
    ASSERT_OK(kv.barrier());
    for (int round = 0; kv.rank() == 1 && round <= 3; ++round) {
      EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(round == 0 ? 0 : 100 + round));
      EXPECT_OK(round < 3 ? kv.push("w", Floats{100}) : absl::OkStatus());
    }
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(103));
  });
}

TEST(Rounds, KeysLargerThanTheBudgetMayBePushedInOppositeOrders) {
  constexpr size_t kValues = 100'000;
  RunJob({.workers = 2, .options = {.chunk_bytes = 4096, .byte_budget = 8192}}, [](KVStore& kv) {
    const Floats ones(kValues, 1);
    ASSERT_OK(kv.init("a", ones));
    ASSERT_OK(kv.init("b", ones));
    ASSERT_OK(kv.push(kv.rank() == 0 ? "a" : "b", ones));
    ASSERT_OK(kv.push(kv.rank() == 0 ? "b" : "a", ones));
    EXPECT_EQ(Pulled(kv, "a", kValues), Floats(kValues, 2));
    EXPECT_EQ(Pulled(kv, "b", kValues), Floats(kValues, 2));
  });
}

TEST(Rounds, NoGradientAddsItsWeightAndAloneChangesNothing) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    Floats w = {1};
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1, .momentum = 0.5}));
    ASSERT_OK(kv.init("w", w));
    ASSERT_OK(kv.rank() == 0 ? kv.pushpull("w", Floats{8}, w, {.weight = 1})
                             : kv.pushpull("w", std::nullopt, w, {.weight = 3}));
    EXPECT_THAT(w, ElementsAre(-1));
    ASSERT_OK(kv.pushpull("w", std::nullopt, w, {.weight = 1}));
    EXPECT_THAT(w, ElementsAre(-1));
  });
}

TEST(Rounds, MixingWeightedAndUnweightedPushesIsEveryonesErrorAndChangesNothing) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    Floats w = {1};
    ASSERT_OK(kv.init("w", w));
    if (kv.rank() == 0) {
      EXPECT_ERROR(kv.pushpull("w", Floats{2}, w, {.weight = 1}), "key 'w': some pushes");
    } else {
      ASSERT_OK(kv.push("w", Floats{2}));
      // A dropped future does not swallow the error.
      static_cast<void>(kv.pull_async("w", w));
      EXPECT_ERROR(kv.pull("w", w), "key 'w': some pushes");
    }
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(1));
    ASSERT_OK(kv.pushpull("w", Floats{2}, w));
    EXPECT_THAT(w, ElementsAre(4));
  });
}

TEST(Rounds, ANewRateKeepsTheOptimizersStateAndANewOptimizerDoesNot) {
  RunJob({}, [](KVStore& kv) {
    Floats w = {0};
    ASSERT_OK(kv.init("w", w));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1, .momentum = 0.5}));
    ASSERT_OK(kv.push("w", Floats{4}));
    ASSERT_OK(kv.set_learning_rate(10, {"w"}));
    ASSERT_OK(kv.pushpull("w", Floats{0}, w));
    EXPECT_THAT(w, ElementsAre(-24));
    ASSERT_OK(kv.set_optimizer(optim::Adagrad{.lr = 1}));
    ASSERT_OK(kv.pushpull("w", Floats{3}, w));
    EXPECT_THAT(w, ElementsAre(-25));
  });
}

TEST(Rounds, AJoinedWorkerPassesBarriersAndOneThatEndsIsNotWaitedFor) {
  RunJob({.workers = 3}, [](KVStore& kv) {
    Floats w = {0};
    ASSERT_OK(kv.set_optimizer(kAdd));
    ASSERT_OK(kv.init("w", w));
    ASSERT_OK(kv.push("w", Floats{-1}));
    if (kv.rank() == 2) return;
    for (int i = 0; kv.rank() == 0 && i < 2; ++i) {
      ASSERT_OK(kv.barrier());
      ASSERT_OK(kv.pushpull("w", Floats{-1}, w));
    }
    ASSERT_OK(kv.join());
    ASSERT_OK(kv.barrier());
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(5));
  });
}

TEST(Rounds, AsyncNeedsAnOptimizerAndABarrierShowsEveryPush) {
  RunJob({.type = "dist_async"}, [](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{0}));
    EXPECT_ERROR(kv.push("w", Floats{-1}), "key 'w' needs an optimizer");
  });
  RunJob({.workers = 3, .type = "dist_async"}, [](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{0}));
    ASSERT_OK(kv.set_optimizer(kAdd));
    for (int i = 0; i < 100 * kv.rank(); ++i) ASSERT_OK(kv.push("w", Floats{-1}));
    ASSERT_OK(kv.barrier());
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(300));
  });
}

TEST(Rounds, SspLetsAWorkerLeadByTheStalenessAndNoMore) {
  std::atomic<int> leaders_step = 0;
  RunJob({.workers = 2, .type = "dist_ssp", .options = {.staleness = 2}}, [&](KVStore& kv) {
    Floats w = {0};
    ASSERT_OK(kv.set_optimizer(kAdd));
    ASSERT_OK(kv.init("w", w));
    if (kv.rank() == 1) {
      while (leaders_step < 2) std::this_thread::sleep_for(1ms);
      std::this_thread::sleep_for(100ms);
      EXPECT_EQ(leaders_step, 2);
      ASSERT_OK(kv.push("w", Floats{-100}));
      return;
    }
    for (; leaders_step < 3; ++leaders_step) ASSERT_OK(kv.pushpull("w", Floats{-1}, w));
    EXPECT_THAT(w, ElementsAre(103));
  });
}

TEST(Rounds, MetricsCountPastTwoToThe24InAnyMode) {
  RunJob({.workers = 2, .type = "dist_async"}, [](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(kAdd));
    ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBit}));
    std::array<double, 1> count = {kv.rank() == 0 ? 0x1p24 : 1};
    ASSERT_OK(kv.init("count", count, {.reduction = true}));
    ASSERT_OK(kv.pushpull("count", count, count));
    EXPECT_EQ(count[0], 16'777'217);
  });
}

TEST(Rounds, ThreadsMayShareAStore) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(kAdd));
    InParallel(3, [&](int thread) {
      const std::string key = std::to_string(thread);
      Floats w(300);
      ASSERT_OK(kv.init(key, w));
      for (int i = 0; i < 50; ++i) ASSERT_OK(kv.pushpull(key, Floats(300, -1), w));
      EXPECT_THAT(w, Each(100));
    });
  });
}

}  // namespace
}  // namespace kvtrain
