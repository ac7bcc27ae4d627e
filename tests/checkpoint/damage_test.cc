#include <sys/resource.h>

#include <csignal>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/wire/checkpoint_op.h"
#include "server/checkpoint/checkpoint_ops.h"
#include "server/storage/dense_store.h"
#include "tests/checkpoint/toy_run.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

// Saves "w" as all `value`, with that as its extra too.
absl::Status SaveValue(KVStore& kv, const std::string& folder, int value, size_t count = 10) {
  const Floats values(count, static_cast<float>(value));
  EXPECT_OK(kv.push("w", values, {.weight = 1}));
  return kv.save(folder, {std::to_string(value)});
}

TEST(Damage, IsNamedAndTheCheckpointBeforeLoads) {
  const Scratchpad pad;
  std::vector<std::string> warnings;
  const Job job{.options = {.on_warning = [&](const auto& text) { warnings.push_back(text); }}};
  RunJob(job, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(10)));
    ASSERT_OK(SaveValue(kv, pad.Path("c"), 1));
    ASSERT_OK(SaveValue(kv, pad.Path("c"), 2));
    const auto manifest = NewestManifest(pad.Path("c"));
    const uint32_t holder = Must(manifest.LayoutOf("w")).PartitionOfChunk(0);
    for (const std::string& name :
         {std::string(checkpoint::kManifestName), manifest.workers.at(0).file.name,
          manifest.partitions[holder].name}) {
      const fs::path path = fs::path(pad.Path("c/checkpoint-000002")) / name;
      const std::string whole = ReadFile(path);
      for (const std::function<void()>& harm : std::vector<std::function<void()>>{
               [&] { FlipByte(path, 3); }, [&] { FlipByte(path, whole.size() / 2); },
               [&] { FlipByte(path, whole.size() - 1); },
               [&] { fs::resize_file(path, whole.size() - 1); }, [&] { fs::remove(path); }}) {
        harm();
        EXPECT_EQ(Must(kv.load(pad.Path("c"))), "1");
        EXPECT_THAT(Pulled(kv, "w", 10), Each(1));
        EXPECT_THAT(std::exchange(warnings, {}), ElementsAre(HasSubstr(name + " is damaged")));
        EXPECT_ERROR(kv.load(pad.Path("c/checkpoint-000002")), name + " is damaged");
        std::ofstream(path, std::ios::binary) << whole;
      }
    }
    EXPECT_EQ(Must(kv.load(pad.Path("c"))), "2");
  });
}

TEST(Damage, ToEveryCheckpointIsAnErrorAndNotAFreshStart) {
  const Scratchpad pad;
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(10)));
    ASSERT_OK(SaveValue(kv, pad.Path("c"), 1));
    if (kv.rank() == 0) FlipByte(pad.Path("c/checkpoint-000001/worker-1.safetensors"), 20);
    EXPECT_ERROR(kv.resume(pad.Path("c")), "no checkpoint is whole");
  });
}

TEST(Damage, AFullDiskFailsTheSaveAndKeepsTheCheckpointBefore) {
  constexpr size_t kCount = 50'000;
  const Scratchpad pad;
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(kCount)));
    ASSERT_OK(SaveValue(kv, pad.Path("c"), 1, kCount));
    {
      rlimit usual{};
      const bool limits = kv.rank() == 0 && getrlimit(RLIMIT_FSIZE, &usual) == 0;
      if (limits) {
        const rlimit tight{2 * kCount, usual.rlim_max};
        std::signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &tight);
      }
      const absl::Status saved = SaveValue(kv, pad.Path("c"), 2, kCount);
      if (limits) setrlimit(RLIMIT_FSIZE, &usual);
      EXPECT_ERROR(saved, ": File too large");
    }
    EXPECT_EQ(Must(kv.load(pad.Path("c"))), "1");
    EXPECT_THAT(Pulled(kv, "w", kCount), Each(1));
  });
  EXPECT_THAT(NamesIn(pad.Path("c")), ElementsAre("checkpoint-000001"));
}

TEST(CheckpointOpText, WritesOnlyIntoADraftThatItSeesAndOnlyBetweenRounds) {
  const Scratchpad pad;
  proto::KeySpec spec;
  spec.set_chunk_values(256);
  spec.add_shape(0);
  const KeyLayout layout = Must(KeyLayout::Create("w", spec, 1));
  MemoryBudget budget(std::nullopt);
  DenseStore store(layout, 0, budget);
  CheckpointOps ops("server", [](const std::function<void()>& write) { write(); });
  const auto write = [&](const fs::path& folder,
                         bool open_round = false) -> absl::StatusOr<std::string> {
    using checkpoint::CheckpointOp;
    using checkpoint::CheckpointTask;
    const StoredShard shard{layout, 0, store, open_round};
    KVTRAIN_TRY(ops.Run(proto::Request::USE_FILES,
                        CheckpointTask{CheckpointOp::kCut, folder}.Encode(), {0, 1, {&shard, 1}})
                    .status());
    KVTRAIN_ASSIGN(const std::string result,
                   ops.Run(proto::Request::POLL_SAVE,
                           CheckpointTask{CheckpointOp::kCollect, folder}.Encode(), {}));
    proto::Outcome outcome;
    EXPECT_TRUE(outcome.ParseFromString(result.substr(1)));
    return checkpoint::FromOutcome(outcome);
  };
  EXPECT_ERROR(write(pad.Path("")), "is no draft");
  const fs::path unseen = Must(checkpoint::StartDraft(pad.Path(""))).path;
  fs::remove(unseen);
  EXPECT_ERROR(write(unseen), "a file system that all hosts share");
  const fs::path draft = Must(checkpoint::StartDraft(pad.Path(""))).path;
  EXPECT_ERROR(write(draft, /*open_round=*/true), "key 'w' has a round");
  EXPECT_EQ(Must(write(draft)), Must(write(draft)));
  EXPECT_EQ(NamesIn(draft).size(), 1);
  for (const char* task : {"", "?", "l/", "p/"}) {
    EXPECT_ERROR(ops.Run(proto::Request::USE_FILES, task, {}), "unknown task");
  }
}

}  // namespace
}  // namespace kvtrain
