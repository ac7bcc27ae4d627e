#include <array>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

constexpr Compression kAuto{Compression::Type::kTwoBitAuto};

TEST(Compression, ThresholdsArriveExactly) {
  RunJob({}, [](KVStore& kv) {
    for (const float threshold : {1e-7F, 1.0F / 3, 1e6F}) {
      const std::string key = std::to_string(threshold);
      Floats values = {1.5F * threshold, -3 * threshold, -1.5F * threshold};
      ASSERT_OK(kv.init(key, values));
      ASSERT_OK(
          kv.set_gradient_compression({Compression::Type::kTwoBit, threshold, -2 * threshold}));
      ASSERT_OK(kv.pushpull(key, values, values));
      EXPECT_THAT(values, ElementsAre(threshold, -2 * threshold, 0));
    }
    EXPECT_ERROR(kv.set_gradient_compression({Compression::Type::kTwoBit, 0, -1}), "thresholds");
    EXPECT_ERROR(Compression::named("3bit"), "unknown compression '3bit'");
  });
}

TEST(Compression, AThresholdThatSendsNothingOrSaturatesDrawsOneWarning) {
  std::vector<std::string> warnings;
  const auto keep = [&](const std::string& warning) { warnings.push_back(warning); };
  RunJob({.options = {.on_warning = keep}}, [](KVStore& kv) {
    ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBit}));
    for (const auto& [key, deviation] : {std::pair{"faint", 1e-4}, {"fine", 0.1}, {"loud", 10.0}}) {
      ASSERT_OK(kv.init(key, Floats(500)));
      for (int i = 0; i < 120; ++i) ASSERT_OK(kv.push(key, RandomFloats(500, i, deviation)));
    }
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("key 'faint': the 2bit threshold 0.5 sends nothing"),
                                    HasSubstr("key 'loud': the 2bit threshold 0.5 saturates")));
}

TEST(Compression, BytesAreMeasuredInBothDirectionsBesideATable) {
  static constexpr size_t kValues = 200'000;
  struct Case {
    const char* name;
    const char* type;
    double push_ratio;
    double pull_ratio;
  };
  for (const Case& each :
       {Case{"none", "dist_sync", 1, 1}, Case{"2bit", "dist_sync", 16, 1},
        Case{"2bit-auto", "dist_sync", 15.06, 15.06}, Case{"2bit-auto", "dist_async", 15.06, 1},
        Case{"bf16", "dist_sync", 2, 2}, Case{"fp16", "dist_ssp", 2, 2},
        Case{"topk", "dist_sync", 81.9, 81.9}, Case{"topk", "dist_ssp", 81.9, 1}}) {
    RunJob({.type = each.type}, [&](KVStore& kv) {
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
      ASSERT_OK(kv.set_gradient_compression(Must(Compression::named(each.name))));
      const Floats first = RandomFloats(kValues, 1);
      Floats w(kValues);
      ASSERT_OK(kv.broadcast("w", first, w));
      EXPECT_TRUE(SameBits(w, first)) << "first values are never compressed";

      const Stats before = kv.stats();
      ASSERT_OK(kv.pushpull("w", first, w));
      const Stats after = kv.stats();
      const auto ratio = [](uint64_t bytes) { return 4.0 * kValues / static_cast<double>(bytes); };
      EXPECT_NEAR(ratio(after.bytes_pushed - before.bytes_pushed) / each.push_ratio, 0.98, 0.02);
      EXPECT_NEAR(ratio(after.bytes_pulled - before.bytes_pulled) / each.pull_ratio, 0.98, 0.02);
      EXPECT_NEAR(static_cast<double>(after.bytes_saved) / (4 * kValues),
                  2 - 1 / each.push_ratio - 1 / each.pull_ratio, 0.001);

      Table table = Must(kv.table("t", {.dim = 1, .init = TableOptions::Init::kZeros}));
      Floats row = {0.123F};
      ASSERT_OK(table.push(Ids{1}, row));
      ASSERT_OK(table.pull(Ids{1}, row));
      EXPECT_THAT(row, ElementsAre(-0.123F));
    });
  }
}

TEST(Compression, WorkersSeeTheSameViewWhetherOrNotTheyKeptUp) {
  constexpr size_t kValues = 3000;
  std::array<Floats, 2> views;
  RunJob({.workers = 2, .options = {.chunk_bytes = 4096}}, [&](KVStore& kv) {
    Floats w(kValues);
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0.01}));
    ASSERT_OK(kv.set_gradient_compression(kAuto));
    ASSERT_OK(kv.broadcast("w", RandomFloats(kValues, 1), w));
    for (int step = 0; step < 40; ++step) {
      ASSERT_OK(kv.push("w", RandomFloats(kValues, 2 * step + kv.rank())));
      if (kv.rank() == 0 || step % 7 == 0) w = Pulled(kv, "w", kValues);
    }
    views[kv.rank()] = Pulled(kv, "w", kValues);
    const Floats exact = Pulled(kv, "w", kValues, {.exact = true});
    EXPECT_FALSE(SameBits(views[kv.rank()], exact));
    EXPECT_TRUE(Close(views[kv.rank()], exact, 0.1));
  });
  EXPECT_TRUE(SameBits(views[0], views[1]));
}

TEST(Compression, NothingIsLostWhenTheCodecChangesOrWorkersDifferInIt) {
  constexpr size_t kValues = 5000;
  constexpr Compression kTopK{Compression::Type::kTopK};
  // The first chunks hold whole blocks of topk, and the others cut them.
  for (const size_t chunk_bytes : {8192, 9216}) {
    RunJob({.workers = 2, .options = {.chunk_bytes = chunk_bytes}}, [&](KVStore& kv) {
      Floats w(kValues);
      ASSERT_OK(kv.broadcast("w", w, w));
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
      const Floats gradient = RandomFloats(kValues, 1);
      for (size_t step = 0; step < 200; ++step) {
        ASSERT_OK(kv.set_gradient_compression(step % (3 + kv.rank()) == 1 ? kAuto : kTopK));
        ASSERT_OK(kv.pushpull("w", step < 5 ? gradient : Floats(kValues), w));
      }
      for (float& value : w) value /= -10;
      EXPECT_TRUE(Close(w, gradient, 1e-3));
    });
  }
}

TEST(Compression, ANanBlockIsZerosToAnOptimizerAndNanToEveryoneWithoutOne) {
  std::array<int, 2> warnings{};
  const auto count = [&](const std::string& text) { ++warnings[text.find("'sum'") == 4 ? 0 : 1]; };
  RunJob({.workers = 2, .options = {.on_warning = count}}, [](KVStore& kv) {
    ASSERT_OK(kv.set_gradient_compression(kAuto));
    Floats sum(1024);
    Floats w(1024);
    ASSERT_OK(kv.broadcast("sum", sum, sum));
    ASSERT_OK(kv.broadcast("w", w, w));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}, {"w"}));
    Floats gradient(1024, 1);
    if (kv.rank() == 1) gradient[300] = INFINITY;
    ASSERT_OK(kv.pushpull("sum", gradient, sum));
    ASSERT_OK(kv.pushpull("w", gradient, w));
    for (size_t i = 0; i < 1024; ++i) {
      ASSERT_TRUE(i / 256 == 1 ? std::isnan(sum[i]) : sum[i] == 2) << i;
      ASSERT_EQ(w[i], i / 256 == 1 ? -1 : -2) << i;
    }
    EXPECT_EQ(kv.stats().nonfinite_blocks, 2 * kv.rank());
    ASSERT_OK(kv.pushpull("sum", Floats(1024, 1), sum));
    EXPECT_THAT(sum, Each(2));
  });
  EXPECT_THAT(warnings, ElementsAre(1, 1));
}

}  // namespace
}  // namespace kvtrain
