#include <thread>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

// Each push lowers a value by the rate.
void Descend(KVStore& kv, int steps) {
  Floats w = {0};
  for (int step = 0; step < steps; ++step) {
    ASSERT_OK(kv.pushpull("w", Floats{1}, w, {.weight = 1}));
  }
}

class AnyMode : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Settings, AnyMode, testing::Values("dist_sync", "dist_async", "dist_ssp"));

TEST_P(AnyMode, AnOptimizerHoldsAlthoughItsWorkerIsLateAndNeverPushes) {
  RunJob({.workers = 3, .type = GetParam()}, [](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{50}));
    Table table = Must(kv.table("t", {.dim = 1, .init = TableOptions::Init::kZeros}));
    if (kv.rank() == 2) {
      std::this_thread::sleep_for(50ms);
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 2}));
      return;
    }
    if (kv.rank() == 1) {
      ASSERT_OK(table.push(Ids{7}, Floats{1}));
      Descend(kv, 3);
    }
    ASSERT_OK(kv.join());
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(44));
    EXPECT_THAT(Must(table.contents()).rows, ElementsAre(-2));
  });
}

TEST_P(AnyMode, OneWorkersNewRateHoldsUntilAnotherChangesItsOwn) {
  RunJob({.workers = 2, .type = GetParam()}, [](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
    ASSERT_OK(kv.init("w", Floats{0}));
    if (kv.rank() == 1) {
      for (const double lr : {2, 5, 10}) ASSERT_OK(kv.set_learning_rate(lr));
    }
    ASSERT_OK(kv.join());
    if (kv.rank() == 1) return;
    ASSERT_OK(kv.barrier());
    Descend(kv, 2);
    ASSERT_OK(kv.set_learning_rate(100));
    Descend(kv, 2);
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(-220));
  });
}

TEST(Settings, AnOptimizerDoesNotReachBackToItsWorkersEarlierRounds) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{50}));
    if (kv.rank() == 0) std::this_thread::sleep_for(50ms);
    ASSERT_OK(kv.push("w", Floats{3}));
    if (kv.rank() == 1) {
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 2}));
    }
    if (kv.rank() == 0) Descend(kv, 1);
    ASSERT_OK(kv.join());
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(4));
  });
}

TEST(Settings, AsynchronousPushesFailWhenNoWorkerHasAnOptimizer) {
  RunJob({.workers = 2, .type = "dist_async"}, [](KVStore& kv) {
    Floats w = {5};
    ASSERT_OK(kv.init("w", w));
    EXPECT_ERROR(kv.pushpull("w", Floats{1}, w), "key 'w': it needs an optimizer");
    EXPECT_THAT(Pulled(kv, "w", 1), ElementsAre(5));
  });
}

TEST(Settings, OneWorkersCompressionReachesTheOthersAfterARound) {
  constexpr size_t kCount = 100'000;
  RunJob({.workers = 2}, [](KVStore& kv) {
    if (kv.rank() == 0) {
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
      ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBitAuto}));
    }
    Floats w(kCount);
    ASSERT_OK(kv.broadcast("w", w, w));
    Stats before;
    for (int step = 0; step < 3; ++step) {
      before = kv.stats();
      ASSERT_OK(kv.pushpull("w", Floats(kCount, 1), w));
    }
    EXPECT_THAT(w, Each(-6));
    EXPECT_LT(kv.stats().bytes_pushed - before.bytes_pushed, kCount * sizeof(float) / 10);
    EXPECT_LT(kv.stats().bytes_pulled - before.bytes_pulled, kCount * sizeof(float) / 10);
  });
}

TEST(Settings, ASecondDeclarationKeepsThemOrIsRefused) {
  RunJob({}, [](KVStore& kv) {
    const TableOptions plain{.dim = 1, .init = TableOptions::Init::kZeros};
    TableOptions own = plain;
    own.optimizer = optim::SGD{.lr = 1};
    own.compression = {Compression::Type::kBFloat16};
    Table table = Must(kv.table("t", own));
    ASSERT_OK(kv.set_learning_rate(2, {"t"}));
    ASSERT_OK(kv.table("t", plain));
    ASSERT_OK(kv.table("t", own));
    own.compression = {Compression::Type::kFloat16};
    EXPECT_ERROR(kv.table("t", own), "was declared with another compression");
    own.optimizer = optim::Adam{};
    EXPECT_ERROR(kv.table("t", own), "was declared with another optimizer");
    // bf16 rounds this gradient to 1.
    ASSERT_OK(table.push(Ids{1}, Floats{1.001}));
    EXPECT_THAT(Must(table.contents()).rows, ElementsAre(-2));

    ASSERT_OK(kv.init("w", Floats{0}));
    EXPECT_ERROR(kv.init("w", Floats{0}, {.reduction = true}), "reduction");
    ASSERT_OK(kv.init("sum", Floats{0}, {.reduction = true}));
    ASSERT_OK(kv.init("sum", Floats{0}));
  });
}

}  // namespace
}  // namespace kvtrain
