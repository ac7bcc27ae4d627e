#include <cstring>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

constexpr optim::SGD kMomentum{.lr = 1, .momentum = 0.5};

Floats ValuesOf(const OptimizerState& state) {
  Floats values(state.values.size() / sizeof(float));
  std::memcpy(values.data(), state.values.data(), state.values.size());
  return values;
}

TEST(KeyState, AssigningKeepsTheOptimizersStateAndReachesCompressedViews) {
  // Rows of 300 values lie across chunks of 256.
  constexpr size_t kWidth = 300;
  RunJob({.workers = 2, .options = {.chunk_bytes = 1024}}, [](KVStore& kv) {
    Floats w(4 * kWidth);
    ASSERT_OK(kv.set_optimizer(kMomentum));
    ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBitAuto}));
    ASSERT_OK(kv.init("w", w, {.shape = {4, kWidth}}));
    ASSERT_OK(kv.pushpull("w", Floats(w.size(), 1), w));
    const Floats row(kWidth, 10);
    EXPECT_ERROR(kv.assign("w", RowSparse{Ids{4}, row}), "has no row 4");
    EXPECT_ERROR(kv.assign("w", RowSparse{Ids{1, 1}, Floats(2 * kWidth)}), "row 1 is given twice");
    ASSERT_OK(kv.assign("w", RowSparse{Ids{kv.rank() == 0 ? 1U : 3U}, row}));
    ASSERT_OK(kv.pushpull("w", Floats(w.size(), 1), w));
    for (size_t i = 0; i < w.size(); ++i) ASSERT_EQ(w[i], i / kWidth % 2 == 1 ? 7 : -5) << i;

    ASSERT_OK(kv.assign("w", Floats(w.size(), 20)));
    ASSERT_OK(kv.pushpull("w", Floats(w.size(), 1), w));
    EXPECT_THAT(w, Each(16.5));
  });
}

TEST(KeyState, OptimizerStateMovesToAnotherKey) {
  RunJob({.options = {.chunk_bytes = 1024}}, [](KVStore& kv) {
    const Floats gradient = RandomFloats(700, 1);
    ASSERT_OK(kv.set_optimizer(optim::Adam{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.75}));
    for (const char* key : {"from", "to"}) ASSERT_OK(kv.init(key, Floats(700)));
    EXPECT_FALSE(Must(kv.optimizer_state("from")).optimizer);
    ASSERT_OK(kv.push("from", gradient));
    OptimizerState state = Must(kv.optimizer_state("from"));
    EXPECT_EQ(state.steps, 1);
    ASSERT_EQ(state.width, 2);
    EXPECT_EQ(ValuesOf(state)[699], gradient[699] / 2);
    EXPECT_EQ(ValuesOf(state)[700], gradient[0] * gradient[0] / 4);

    ASSERT_OK(kv.assign("to", Pulled(kv, "from", 700)));
    ASSERT_OK(kv.set_optimizer_state("to", state));
    for (const char* key : {"from", "to"}) ASSERT_OK(kv.push(key, RandomFloats(700, 2)));
    EXPECT_TRUE(SameBits(Pulled(kv, "to", 700), Pulled(kv, "from", 700)));
    state.values.pop_back();
    EXPECT_ERROR(kv.set_optimizer_state("to", state), "1400 values of optimizer state cannot be");
  });
}

TEST(KeyState, ReplacingATablesRowsDropsTheOthersAndKeepsTheState) {
  RunJob({}, [](KVStore& kv) {
    Table table = Must(kv.table(
        "t",
        {.dim = 1, .optimizer = kMomentum, .init = TableOptions::Init::kZeros, .ttl_steps = 2}));
    ASSERT_OK(table.push(Ids{1, 2}, Floats{4, 4}));
    ASSERT_OK(table.replace(Ids{UINT64_MAX, 1}, Floats{20, 10}));
    const OptimizerState state = Must(kv.optimizer_state("t"));
    EXPECT_THAT(state.ids, ElementsAre(1, UINT64_MAX));
    EXPECT_THAT(ValuesOf(state), ElementsAre(4, 0));
    ASSERT_OK(table.push(Ids{1}, Floats{1}));
    EXPECT_THAT(Must(table.contents()).rows, ElementsAre(7, 20));
    ASSERT_OK(table.push(Ids{1}, Floats{1}));
    EXPECT_THAT(Must(table.contents()).ids, ElementsAre(1));
  });
}

TEST(KeyState, ChangedRowsAreThoseOfEveryWorkerSinceTheLastCall) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    ASSERT_OK(kv.init("m", Floats(40, 1), {.shape = {40, 1}, .row_sparse = true}));
    EXPECT_THAT(Must(kv.changed_rows("m")), IsEmpty());
    const auto push = [&](uint64_t id) { return kv.push("m", RowSparse{Ids{id}, Floats{2}}); };
    ASSERT_OK(push(3 + kv.rank()));
    EXPECT_THAT(Must(kv.changed_rows("m")), ElementsAre(3, 4));
    ASSERT_OK(push(9));
    ASSERT_OK(push(kv.rank()));
    EXPECT_THAT(Must(kv.changed_rows("m")), ElementsAre(0, 1, 9));
    for (uint64_t id = 10; id < 30; ++id) ASSERT_OK(push(id));
    EXPECT_EQ(Must(kv.changed_rows("m")).size(), 40);

    ASSERT_OK(kv.init("w", Floats{0}));
    EXPECT_ERROR(kv.changed_rows("w"), "key 'w' is not row-sparse");
  });
}

TEST(KeyState, MeasuringGivesTheNormOfTheMeanAndLeavesItToBeApplied) {
  RunJob({.workers = 3}, [](KVStore& kv) {
    const optim::SGD sgd{.lr = 1};
    Table table =
        Must(kv.table("t", {.dim = 1, .optimizer = sgd, .init = TableOptions::Init::kZeros}));
    const PushOptions options{.weight = kv.rank() == 2 ? 2 : 1};
    if (kv.rank() == 0) {
      ASSERT_OK(kv.stage("t", RowSparse{Ids{1, 2}, Floats{4, 16}}));
    }
    if (kv.rank() == 1) {
      ASSERT_OK(kv.stage("t", RowSparse{Ids{1}, Floats{8}}));
    }
    double square = 0;
    ASSERT_OK(kv.measure_staged("t", square, options).wait());
    EXPECT_EQ(square, 25);
    EXPECT_EQ(Must(table.size()), 0);
    ASSERT_OK(kv.rank() == 2 ? kv.push("t", std::nullopt, options)
                             : kv.push_staged("t", options, 0.5));
    EXPECT_THAT(Must(table.contents()).rows, ElementsAre(-1.5, -2));

    Floats w = {0};
    ASSERT_OK(kv.init("w", w));
    EXPECT_ERROR(kv.rank() == 0 ? kv.measure_staged("w", square).wait() : kv.pushpull("w", w, w),
                 "some workers clip");
  });
}

}  // namespace
}  // namespace kvtrain
