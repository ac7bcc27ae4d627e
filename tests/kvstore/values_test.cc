#include "tests/support/job.h"

namespace kvtrain {
namespace {

TEST(Values, LengthsAroundAChunkRoundTrip) {
  const size_t chunk = Options().chunk_bytes / sizeof(float);
  RunJob({.servers = 3}, [&](KVStore& kv) {
    for (const size_t size : {size_t{0}, size_t{1}, chunk - 1, chunk, chunk + 1}) {
      const std::string key = std::to_string(size);
      ASSERT_OK(kv.init(key, RandomFloats(size, 1)));
      EXPECT_TRUE(SameBits(Pulled(kv, key, size), RandomFloats(size, 1)));
      Floats values = RandomFloats(size, 2);
      ASSERT_OK(kv.push(key, values));
      // The input may be reused at once.
      values.assign(size, 0);
      EXPECT_TRUE(SameBits(Pulled(kv, key, size), RandomFloats(size, 2)));
    }
  });
}

template <typename Half>
void CheckHalfKeys(Half (*narrow)(float)) {
  RunJob({.workers = 8}, [&](KVStore& kv) {
    std::vector<Half> values(3, narrow(60'000));
    const float rounded = ToFloat(values[0]);
    ASSERT_OK(kv.init("mean", std::vector<Half>(3)));
    ASSERT_OK(kv.pushpull("mean", values, values, {.weight = 1}));
    EXPECT_EQ(ToFloat(values[2]), rounded);

    // Each step is too small for the type to hold, but the servers keep fp32.
    ASSERT_OK(kv.init("w", std::vector<Half>(3, narrow(1))));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0x1p-15}));
    for (int i = 0; i < 32; ++i)
      ASSERT_OK(kv.pushpull("w", std::vector<Half>(3, narrow(-1)), values));
    EXPECT_EQ(ToFloat(values[2]), 1 + 0x1p-7F);
  });
}

TEST(Values, Float16KeysAreSummedAndKeptAsFloats) { CheckHalfKeys(ToFloat16); }

TEST(Values, BFloat16KeysAreSummedAndKeptAsFloats) { CheckHalfKeys(ToBFloat16); }

TEST(Values, DoubleKeysKeepTheirPrecisionAndTravelWhole) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    std::vector<double> values(2000, 1);
    ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBitAuto}));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
    ASSERT_OK(kv.init("w", values));
    ASSERT_OK(kv.pushpull("w", std::vector<double>(2000, 0x1p-50), values));
    EXPECT_THAT(values, Each(1 - 0x1p-49));
  });
}

TEST(Values, StridedTensorsGiveTheRightValues) {
  // The columns of a matrix of 600 rows and 3 columns, in chunks of 256 values.
  RunJob({.options = {.chunk_bytes = 1024}}, [](KVStore& kv) {
    const Floats before = RandomFloats(1800, 1);
    Floats matrix = before;
    ASSERT_OK(kv.init("w", ConstTensor(matrix).Strided(600, 3)));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
    ASSERT_OK(kv.pushpull("w", ConstTensor(&matrix[1], 1).Strided(600, 3),
                          Tensor(&matrix.back(), 1).Strided(600, -3)));
    for (size_t row = 0; row < 600; ++row) {
      ASSERT_EQ(matrix[3 * (599 - row) + 2], before[3 * row] - before[3 * row + 1]);
      ASSERT_EQ(matrix[3 * row + 1], before[3 * row + 1]);
    }
  });
}

TEST(Values, ADroppedFutureHasWrittenItsOutput) {
  RunJob({}, [](KVStore& kv) {
    Floats out = {0};
    ASSERT_OK(kv.init("w", Floats{3}));
    static_cast<void>(kv.pull_async("w", out));
    EXPECT_THAT(out, ElementsAre(3));
  });
}

}  // namespace
}  // namespace kvtrain
