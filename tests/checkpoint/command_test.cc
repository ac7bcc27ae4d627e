#include <csignal>
#include <thread>

#include "tests/checkpoint/toy_run.h"
#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

void SaveToyRun(const std::string& folder) {
  RunJob(ToyRun::JobOf(1, 1), [&](KVStore& kv) {
    ToyRun(kv).Train(0, 3);
    ASSERT_OK(kv.save(folder, {R"({"step": 3})"}));
  });
}

TEST(CheckpointCommand, InspectsVerifiesAndExportsTheNewestOfAJobFolder) {
  const Scratchpad pad;
  SaveToyRun(pad.Path("checkpoints"));
  Program inspect({"checkpoint", "inspect", pad.Path("")});
  ASSERT_EQ(inspect.Wait(), 0) << inspect.err();
  EXPECT_THAT(inspect.out(), HasSubstr("'sparse': row_sparse fp32 [40, 4], 40 rows"));
  EXPECT_THAT(inspect.out(), HasSubstr(R"({"step": 3})"));
  EXPECT_EQ(Program({"checkpoint", "verify", pad.Path("checkpoints")}).Wait(), 0);
  const Args exporting = {"checkpoint", "export", pad.Path("checkpoints/checkpoint-000001")};
  ASSERT_EQ(Program(exporting + Args{"--out", pad.Path("model")}).Wait(), 0);
  EXPECT_OK(Must(TensorFile::Open(pad.Path("model"))).Floats("auto", {ToyRun::kValues}));

  const auto parts = NewestManifest(pad.Path("checkpoints")).partitions;
  for (const size_t i : {3, 9}) {
    FlipByte(pad.Path("checkpoints/checkpoint-000001/" + parts[i].name), parts[i].bytes - 1);
  }
  Program verify({"checkpoint", "verify", pad.Path("")});
  EXPECT_EQ(verify.Wait(), 2);
  for (const size_t i : {3, 9}) EXPECT_THAT(verify.err(), HasSubstr(parts[i].name + " is damaged"));
  const std::string earlier = ReadFile(pad.Path("model"));
  EXPECT_EQ(Program(exporting + Args{"--out", pad.Path("model")}).Wait(), 2);
  EXPECT_EQ(ReadFile(pad.Path("model")), earlier);

  for (const Args& wrong :
       {exporting, Args{"checkpoint", "verify"}, Args{"checkpoint", "mend", pad.Path("")},
        Args{"checkpoint", "inspect", pad.Path("none")}}) {
    EXPECT_EQ(Program(wrong).Wait(), 2);
  }
}

size_t FilesInDrafts(const fs::path& folder) {
  size_t count = 0;
  for (const std::string& name : NamesIn(folder)) {
    if (checkpoint::IsDraft(name)) count += 1 + NamesIn(folder / name).size();
  }
  return count;
}

// The server is frozen and let go in turns, so that it cannot finish between two looks.
TEST(KilledSave, LeavesTheCheckpointBeforeWhicheverFileItWasAt) {
  constexpr size_t kCount = 4 << 20;
  const Scratchpad pad;
  const std::string folder = pad.Path("c");
  for (const size_t files : {1, 12}) {
    ProcessCluster cluster(1, {"--server-threads=1"});
    const auto kv = cluster.Join(0);
    ASSERT_OK(kv->init("w", Floats(kCount, 1)));
    ASSERT_OK(kv->save(folder, {"1", 1}));
    EXPECT_EQ(FilesInDrafts(folder), 0);
    ASSERT_OK(kv->push("w", Floats(kCount, 2)));
    const std::jthread killer([&] {
      for (const Time end = Clock::now() + 60s; Clock::now() < end;) {
        kill(cluster.server.pid(), SIGSTOP);
        if (FilesInDrafts(folder) >= files) break;
        kill(cluster.server.pid(), SIGCONT);
        std::this_thread::sleep_for(100us);
      }
      kill(cluster.server.pid(), SIGKILL);
      cluster.server.Wait();
      kv->abort(absl::AbortedError("the server was killed"));
    });
    EXPECT_ERROR(kv->save(folder, {"2", 1}), "the server was killed");
    RunJob({}, [&](KVStore& next) {
      ASSERT_OK(next.init("w", Floats(kCount)));
      EXPECT_EQ(Must(next.resume(folder)), "1");
      EXPECT_TRUE(SameBits(Pulled(next, "w", kCount), Floats(kCount, 1)));
    });
  }
}

}  // namespace
}  // namespace kvtrain
