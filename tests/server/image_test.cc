// Images of stores in memory, and the copies that are made from them.
#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "kernels/cpu/codecs.h"
#include "server/storage/dense_store.h"
#include "server/storage/row_store.h"
#include "tests/server/stores.h"

namespace kvtrain {
namespace {

template <typename T>
Bytes FrameOf(std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {owner, owner->data(), owner->size() * sizeof(T)};
}

KeyLayout DenseLayout(size_t count) {
  proto::KeySpec spec;
  spec.add_shape(count);
  spec.set_chunk_values(2048);
  return Must(KeyLayout::Create("w\xff", spec, 1));
}

TEST(Image, ACopyOfACompressedChunkAnswersAsTheOriginalDoes) {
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
      ASSERT_OK(CopyStore(original, copy));
      const auto compare = [&] {
        for (uint64_t version = 0; version <= step + 1; ++version) {
          for (const Encoding encoding : {Encoding::kTwoBitAuto, Encoding::kBFloat16}) {
            EXPECT_EQ(AnswerOf(copy, {.encoding = encoding}, {}, version),
                      AnswerOf(original, {.encoding = encoding}, {}, version));
          }
        }
      };
      compare();
      const Codec codec{step % 2 == 0 ? Encoding::kTopK : Encoding::kTwoBitAuto};
      std::vector<std::byte> encoded(EncodedBytes(codec.encoding, kCount));
      Floats residual(kCount);
      cpu::Encode(codec, RandomFloats(kCount, step).data(), kCount, residual.data(),
                  encoded.data());
      const Round round{{{codec, FrameOf(encoded), 0.3},
                         {{Encoding::kFloat32}, FrameOf(RandomFloats(kCount, 9))}},
                        optimizer};
      ASSERT_OK(original.Apply(round, scratch));
      ASSERT_OK(copy.Apply(round, scratch));
      compare();
    }
  }
}

TEST(Image, OneThatDoesNotFitIsRefused) {
  const KeyLayout layout = DenseLayout(10);
  MemoryBudget budget(std::nullopt);
  Scratch scratch;
  DenseStore store(layout, 0, budget);
  ASSERT_OK(store.Load(FrameOf(Floats(10)), scratch));
  for (const auto tensor : {&ShardImage::values, &ShardImage::state, &ShardImage::view,
                            &ShardImage::residual, &ShardImage::broadcast}) {
    ShardImage image = store.Cut(Cutting::kReplica);
    image.*tensor = FrameOf(Floats(9));
    EXPECT_ERROR(store.BeginRestore(image, Restoring::kReplica), "do not fit");
  }
}

KeyLayout TableOfWidth(size_t width) {
  proto::KeySpec spec;
  spec.set_layout(proto::KeySpec::TABLE);
  spec.add_shape(width);
  spec.set_max_rows(20'000);
  return Must(KeyLayout::Create("t", spec, 1));
}

TEST(Image, AnotherThreadReadsItWhileTheTableGrowsAndDropsRows) {
  const KeyLayout layout = TableOfWidth(4);
  MemoryBudget budget(std::nullopt);
  Scratch scratch;
  RowStore store(layout, 0, budget);
  Random random(1);
  const auto step = [&] {
    Ids ids(500);
    for (uint64_t& id : ids) id = random.Below(60'000);
    const Bytes frame = RowsFrame(ids, RandomFloats(4 * ids.size(), random.Bits()));
    EXPECT_OK(store.Apply({{{{}, frame}}, optim::Adagrad{}}, scratch));
  };
  ImageRows saved;
  for (int save = 0; save < 12; ++save) {
    for (int i = 0; i < 4; ++i) step();
    const ImageRows expected = RowsOf(*store.Cut(Cutting::kReplica).rows);
    std::thread writer([&saved, image = store.Cut(Cutting::kDeltaCheckpoint)] {
      saved = RowsOf(*image.rows, image.is_delta ? saved : ImageRows());
    });
    for (int i = 0; i < 4; ++i) step();
    writer.join();
    ASSERT_TRUE(saved == expected) << save;
  }
  EXPECT_EQ(store.rows(), 20'000);
}

TEST(Image, AStoreWaitsForTheWriterInsteadOfKeepingEveryOldRow) {
  constexpr size_t kWidth = 1 << 18;
  constexpr uint64_t kRows = 48;
  const KeyLayout layout = TableOfWidth(kWidth);
  MemoryBudget budget(64 << 20);
  Scratch scratch;
  RowStore store(layout, 0, budget);
  std::atomic<uint64_t> changed = 0;
  const auto change_all = [&] {
    for (changed = 0; changed < kRows; ++changed) {
      EXPECT_OK(store.Apply({{{{}, RowsFrame({changed}, Floats(kWidth))}}}, scratch));
    }
  };
  change_all();
  changed = 0;
  std::thread writer([&changed, image = store.Cut(Cutting::kWholeCheckpoint)] {
    while (changed < 32) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_EQ(changed, 32);
  });
  change_all();
  writer.join();
}

TEST(Image, ACopyTakesMemoryFromTheBudgetUntilItIsDestroyed) {
  const KeyLayout layout = DenseLayout(1000);
  MemoryBudget budget(6000);
  Scratch scratch;
  auto first = std::make_unique<DenseStore>(layout, 0, budget);
  ASSERT_OK(first->Load(FrameOf(Floats(1000)), scratch));
  EXPECT_EQ(budget.refusals(), 0);
  DenseStore second(layout, 0, budget);
  EXPECT_ERROR(CopyStore(*first, second), "--server-memory");
  EXPECT_GT(budget.refusals(), 0);
  first.reset();
  EXPECT_OK(second.Load(FrameOf(Floats(1000)), scratch));
}

}  // namespace
}  // namespace kvtrain
