#include "server/storage/memory/row_index.h"

#include <gtest/gtest.h>

#include <map>

namespace kvtrain {
namespace {

TEST(RowIndex, AgreesWithAMapWhileIdsComeAndGo) {
  Random random(1);
  RowIndex index;
  std::map<uint64_t, uint32_t> expected;
  for (uint32_t step = 0; step < 200'000; ++step) {
    // Around 0, which is also the id of an empty entry.
    const uint64_t id = random.Below(1 + step / 4) - step / 8;
    const auto [found, added] = expected.emplace(id, step);
    ASSERT_EQ(index.Find(id), added ? RowIndex::kAbsent : found->second) << step;
    if (added) {
      index.Add(id, step);
    } else if (random.Below(2) == 0) {
      index.Remove(id);
      expected.erase(found);
    }
  }
  std::map<uint64_t, uint32_t> listed;
  index.ForEach([&](uint64_t id, uint32_t slot) { EXPECT_TRUE(listed.emplace(id, slot).second); });
  EXPECT_EQ(listed, expected);
}

}  // namespace
}  // namespace kvtrain
