#include "server/checkpoint/snapshot.h"

#include <memory>
#include <string>
#include <vector>

#include "kernels/cpu/codecs.h"
#include "server/storage/dense_store.h"
#include "server/storage/row_store.h"
#include "tests/support/checks.h"

namespace kvtrain {
namespace {

template <typename T>
Bytes FrameOf(std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {owner, owner->data(), owner->size() * sizeof(T)};
}

std::string TextOf(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string AnswerOf(Store& store, const PullSpec& pull, const Bytes& ids, uint64_t version) {
  proto::Reply reply;
  const std::string frame = TextOf(store.Read(pull, ids, version, reply));
  return reply.SerializeAsString() + frame;
}

absl::Status CopyStore(const KeyLayout& layout, Store& from, Store& to) {
  const StoredShard source{layout, 0, from, false};
  const StoredShard target{layout, 0, to, false};
  // A frame may arrive at any alignment.
  const auto shifted =
      std::make_shared<std::string>(std::string(" ") + TextOf(SnapshotOf({0, 1, {&source, 1}})));
  return RestoreSnapshot({0, 1, {&target, 1}}, {shifted, shifted->data() + 1, shifted->size() - 1});
}

KeyLayout DenseLayout(size_t count) {
  proto::KeySpec spec;
  spec.add_shape(count);
  spec.set_chunk_values(2048);
  return Must(KeyLayout::Create("w\xff", spec, 1));
}

TEST(Snapshot, ACopyOfACompressedChunkAnswersAsTheOriginalDoes) {
  constexpr size_t kCount = 1500;
  const KeyLayout layout = DenseLayout(kCount);
  for (const std::optional<optim::Optimizer>& optimizer :
       {std::optional<optim::Optimizer>(optim::Adam{}), std::optional<optim::Optimizer>()}) {
    MemoryBudget budget(std::nullopt);
    Scratch scratch;
    DenseStore original(layout, 0, budget);
    ASSERT_OK(original.Load(FrameOf(RandomFloats(kCount, 0)), scratch));
    for (uint64_t step = 1; step < 5; ++step) {
      DenseStore copy(layout, 0, budget);
      ASSERT_OK(CopyStore(layout, original, copy));
      const auto compare = [&] {
        for (uint64_t version = 0; version <= step + 1; ++version) {
          for (const Encoding encoding : {Encoding::kTwoBitAuto, Encoding::kBFloat16}) {
            EXPECT_EQ(AnswerOf(copy, {.encoding = encoding}, {}, version),
                      AnswerOf(original, {.encoding = encoding}, {}, version));
          }
        }
      };
      compare();
      std::vector<std::byte> encoded(EncodedBytes(Encoding::kTwoBitAuto, kCount));
      Floats residual(kCount);
      cpu::Encode({Encoding::kTwoBitAuto}, RandomFloats(kCount, step).data(), kCount,
                  residual.data(), encoded.data());
      const Round round{{{{Encoding::kTwoBitAuto}, FrameOf(encoded), 0.3},
                         {{Encoding::kFloat32}, FrameOf(RandomFloats(kCount, 9))}},
                        optimizer};
      ASSERT_OK(original.Apply(round, scratch));
      ASSERT_OK(copy.Apply(round, scratch));
      compare();
    }
  }
}

TEST(Snapshot, ACopyOfATableAdmitsAndDropsTheSameRows) {
  proto::KeySpec spec;
  spec.set_layout(proto::KeySpec::TABLE);
  spec.add_shape(2);
  spec.set_min_count(2);
  spec.set_ttl_steps(9);
  spec.set_max_rows(10);
  const KeyLayout layout = Must(KeyLayout::Create("t", spec, 1));
  MemoryBudget budget(std::nullopt);
  Scratch scratch;
  RowStore original(layout, 0, budget);
  auto copy = std::make_unique<RowStore>(layout, 0, budget);
  Ids all;
  for (uint64_t id = 0; id < 60; ++id) all.push_back(id);

  Random random(1);
  for (int step = 0; step < 200; ++step) {
    Ids frame(16, (uint64_t{BitsOf(1)} << 32) | BitsOf(-2));
    for (size_t i = 0; i < 8; ++i) frame[i] = random.Bits() % all.size();
    const Round round{{{{Encoding::kFloat32}, FrameOf(frame)}}, optim::Adam{}};
    ASSERT_OK(original.Apply(round, scratch));
    ASSERT_OK(copy->Apply(round, scratch));
    ASSERT_EQ(AnswerOf(*copy, {}, FrameOf(all), 0), AnswerOf(original, {}, FrameOf(all), 0));
    if (step % 7 != 0) continue;
    auto next = std::make_unique<RowStore>(layout, 0, budget);
    ASSERT_OK(CopyStore(layout, *copy, *next));
    copy = std::move(next);
  }
  EXPECT_EQ(copy->rows(), 10);
}

TEST(Snapshot, OneThatIsCutOffIsRefused) {
  const KeyLayout layout = DenseLayout(10);
  MemoryBudget budget(std::nullopt);
  Scratch scratch;
  DenseStore store(layout, 0, budget);
  ASSERT_OK(store.Load(FrameOf(Floats(10)), scratch));
  const StoredShard shard{layout, 0, store, false};
  const auto snapshot = std::make_shared<std::string>(TextOf(SnapshotOf({0, 1, {&shard, 1}})));
  for (size_t size = 0; size < snapshot->size(); size += 7) {
    EXPECT_ERROR(RestoreSnapshot({0, 1, {&shard, 1}}, {snapshot, snapshot->data(), size}),
                 "partition 0");
  }
}

TEST(Snapshot, ACopyTakesMemoryFromTheBudgetUntilItIsDestroyed) {
  const KeyLayout layout = DenseLayout(1000);
  MemoryBudget budget(6000);
  Scratch scratch;
  auto first = std::make_unique<DenseStore>(layout, 0, budget);
  ASSERT_OK(first->Load(FrameOf(Floats(1000)), scratch));
  EXPECT_FALSE(budget.refused());
  DenseStore second(layout, 0, budget);
  EXPECT_ERROR(CopyStore(layout, *first, second), "--server-memory");
  EXPECT_TRUE(budget.refused());
  first.reset();
  EXPECT_OK(second.Load(FrameOf(Floats(1000)), scratch));
}

}  // namespace
}  // namespace kvtrain
