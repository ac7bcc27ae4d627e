#include <optional>
#include <string>
#include <thread>

#include "kvstore/wire/gather_frames.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

std::string RandomText(size_t size, uint64_t seed) {
  const Floats values = RandomFloats(size / sizeof(float) + 1, seed);
  return {reinterpret_cast<const char*>(values.data()), size};
}

TEST(AllGather, GivesEveryWorkersBytesInEveryMode) {
  for (const char* type : {"dist_sync", "dist_async", "dist_ssp"}) {
    RunJob({.workers = 3, .type = type}, [](KVStore& kv) {
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
      ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBitAuto}));
      for (const char letter : {'a', '\0', '\xff'}) {
        EXPECT_THAT(Must(kv.all_gather("tag", std::string(kv.rank(), letter))),
                    ElementsAre("", std::string(1, letter), std::string(2, letter)));
      }
    });
  }
}

TEST(AllGather, JoinsEntriesOfSeveralPieces) {
  const size_t piece = MaxGatherPieceBytes(3);
  const KVStore::Gathered all = {RandomText(piece, 1), RandomText(2 * piece + 1, 2), "short"};
  for (const auto transport :
       {EmbeddedCluster::Transport::kLoopback, EmbeddedCluster::Transport::kSharedMemory}) {
    RunJob({.workers = 3, .transport = transport}, [&](KVStore& kv) {
      EXPECT_TRUE(Must(kv.all_gather("", *all[kv.rank()])) == all);
      EXPECT_ERROR(kv.last_gather(""), "only if each entry has at most 4194304 bytes");
      EXPECT_THAT(Must(kv.all_gather("", "next")), Each("next"));
    });
  }
}

TEST(AllGather, LeavesOutWorkersThatHaveJoinedOrLeft) {
  RunJob({.workers = 3}, [](KVStore& kv) {
    if (kv.rank() == 2) return;
    if (kv.rank() == 1) {
      EXPECT_THAT(Must(kv.all_gather("tag", "alone")),
                  ElementsAre(std::nullopt, "alone", std::nullopt));
    }
    ASSERT_OK(kv.join());
    EXPECT_THAT(Must(kv.all_gather("tag", "back")), ElementsAre("back", "back", std::nullopt));
  });
}

TEST(AllGather, TheLastResultOfEachTagCanBeReadAlone) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    EXPECT_THAT(Must(kv.last_gather("a")), ElementsAre(std::nullopt, std::nullopt));
    ASSERT_OK(kv.all_gather("a", "first"));
    ASSERT_OK(kv.all_gather("a", std::to_string(kv.rank())));
    ASSERT_OK(kv.all_gather("b", "other"));
    if (kv.rank() == 1) {
      EXPECT_THAT(Must(kv.last_gather("a")), ElementsAre("0", "1"));
    }
  });
}

TEST(AllGather, AnEarlierPushsErrorLeavesNoWorkerWaiting) {
  const std::string large(MaxGatherPieceBytes(2) + 1, 'x');
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(1)));
    // Both pushes are refused, and only worker 0 has yet to hear of it when it gathers.
    const PushOptions options{.weight = kv.rank() == 0 ? std::optional(1.0) : std::nullopt};
    ASSERT_OK(kv.push("w", Floats{1}, options));
    if (kv.rank() == 1) {
      Floats value(1);
      EXPECT_ERROR(kv.pull("w", value), "have a weight");
      EXPECT_TRUE(Must(kv.all_gather("tag", large)) == KVStore::Gathered(2, large));
    } else {
      Floats value(1);
      Future pull = kv.pull_async("w", value);
      while (!pull.done()) std::this_thread::yield();
      EXPECT_ERROR(kv.all_gather("tag", large), "have a weight");
      EXPECT_OK(pull.wait());
    }
  });
}

TEST(AllGather, RefusesALongTagAndKeysUnderItsNames) {
  RunJob({}, [](KVStore& kv) {
    EXPECT_ERROR(kv.all_gather(std::string(2000, 't'), ""), "1024 bytes");
    EXPECT_ERROR(kv.init("kvtrain/gather/tag", Floats(1)), "are all_gather's");
    EXPECT_THAT(Must(kv.all_gather("tag", "fine")), ElementsAre("fine"));
  });
}

}  // namespace
}  // namespace kvtrain
