#include <atomic>
#include <cmath>
#include <thread>

#include "kvstore/checkpoint/reader.h"
#include "tests/checkpoint/toy_run.h"

namespace kvtrain {
namespace {

TEST(Save, KeepsTheNewestAndLeavesOtherFilesAlone) {
  const Scratchpad pad;
  pad.Write("checkpoint-notes", "mine");
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{1}));
    for (int i = 0; i < 4; ++i) ASSERT_OK(kv.save(pad.Path(""), {std::to_string(i), 2}));
    EXPECT_EQ(Must(kv.load(pad.Path(""))), "3");
    EXPECT_EQ(Must(kv.load(pad.Path("checkpoint-000003"))), "2");
    EXPECT_ERROR(kv.save(pad.Path("checkpoint-000003")), "is a checkpoint");
  });
  EXPECT_THAT(NamesIn(pad.Path("")),
              ElementsAre("checkpoint-000003", "checkpoint-000004", "checkpoint-notes"));
}

TEST(Save, AWorkerThatHasJoinedTakesPartEvenIfItIsRankZero) {
  const Scratchpad pad;
  const auto train = [&](bool resumed) {
    Floats values;
    RunJob(ToyRun::JobOf(3, 2), [&](KVStore& kv) {
      ToyRun run(kv);
      if (resumed) {
        EXPECT_EQ(Must(kv.load(pad.Path("c"))), kv.rank() == 2 ? "2" : "1");
      } else {
        run.Train(0, kv.rank() == 0 ? 2 : 4);
        if (kv.rank() != 0) {
          EXPECT_OK(kv.save(pad.Path("c"), {std::to_string(kv.rank())}));
        }
        EXPECT_OK(kv.join());
      }
      run.Train(4, 8);
      if (kv.rank() == 0) values = run.Values();
    });
    return values;
  };
  const Floats unbroken = train(false);
  EXPECT_EQ(NewestManifest(pad.Path("c")).workers.size(), 3);
  EXPECT_TRUE(SameBits(train(true), unbroken));
}

TEST(Save, OneWorkersMistakeIsEveryonesErrorAndTheStoreGoesOn) {
  const Scratchpad pad;
  const std::string file = pad.Write("file", "");
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{0}));
    EXPECT_ERROR(kv.save(pad.Path("c"), {.keep = 1 - kv.rank()}), "keep must be at least 1");
    EXPECT_ERROR(kv.save(kv.rank() == 0 ? "" : pad.Path("c")), "needs a folder");
    EXPECT_ERROR(kv.save(pad.Path(std::to_string(kv.rank()))), "is in a save with folder");
    EXPECT_ERROR(kv.save(file), file);
    EXPECT_ERROR(kv.resume(file), file);
    Floats sum = {1};
    ASSERT_OK(kv.pushpull("w", sum, sum));
    EXPECT_THAT(sum, ElementsAre(2));
  });
  EXPECT_THAT(NamesIn(pad.Path("")), ElementsAre("file"));
}

TEST(Save, AWorkerThatHasLeftIsNotWaitedFor) {
  const Scratchpad pad;
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats{0}));
    if (kv.rank() == 0) return;
    EXPECT_OK(kv.save(pad.Path("c"), {"1"}));
  });
  EXPECT_EQ(Must(ReadExtra(pad.Path("c"), 0)), "1");
}

// Each of a row's pushes is 1, so Adagrad's sum counts them, and that count decides its value.
TEST(Save, UnderAsynchronousLoadEachRowHasItsOwnOptimizerState) {
  const Scratchpad pad;
  RunJob({.workers = 2, .type = "dist_async"}, [&](KVStore& kv) {
    Table table = Must(kv.table(
        "t", {.dim = 1, .optimizer = optim::Adagrad{.lr = 1}, .init = TableOptions::Init::kZeros}));
    std::atomic<int> pushes = 0;
    const std::jthread pusher([&](const std::stop_token& stop) {
      for (Random random(kv.rank()); !stop.stop_requested(); ++pushes) {
        EXPECT_OK(table.push(Ids{random.Bits() % 50, 50 + random.Bits() % 50}, Floats{1, 1}));
      }
    });
    for (int i = 0; i < 3; ++i) {
      for (const int before = pushes; pushes < before + 30;) std::this_thread::sleep_for(1ms);
      EXPECT_OK(kv.save(pad.Path("c")));
    }
  });
  size_t rows = 0;
  for (const std::filesystem::path& path : ListCheckpoints(pad.Path("c"))) {
    const auto source = Must(Must(checkpoint::Reader::Open(path)).Rows("t"));
    const auto cursor = source->Open(RowSource::Columns::kAll);
    for (RowBatch saved; cursor->Next(saved).ok() && saved.size() > 0;) {
      for (size_t i = 0; i < saved.size(); ++i, ++rows) {
        double expected = 0;
        const auto count = static_cast<int>(LoadAt<float>(saved.row(i), 1));
        for (int push = 1; push <= count; ++push) expected -= 1 / std::sqrt(push);
        EXPECT_NEAR(LoadAt<float>(saved.row(i), 0), expected, 0.1 / std::sqrt(count));
      }
    }
  }
  EXPECT_GT(rows, 150);
}

}  // namespace
}  // namespace kvtrain
