// Needs about 7 GB of memory, so it is not in the quick suite: `ctest --preset large`.
#include "tests/support/job.h"

namespace kvtrain {
namespace {

TEST(Large, AKeyOfMoreThanTwoGibibytesRoundTrips) {
  RunJob({}, [](KVStore& kv) {
    Floats values((size_t{1} << 29) + 12'345);
    const auto value_at = [](size_t i) { return static_cast<float>(Scramble(i) >> 40); };
    ASSERT_OK(kv.init("w", values));
    for (size_t i = 0; i < values.size(); ++i) values[i] = value_at(i);
    ASSERT_OK(kv.push("w", values));
    std::fill(values.begin(), values.end(), -1);
    ASSERT_OK(kv.pull("w", values));
    for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], value_at(i)) << i;
    EXPECT_GT(kv.stats().bytes_pulled, size_t{1} << 31);
  });
}

}  // namespace
}  // namespace kvtrain
