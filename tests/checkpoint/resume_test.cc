#include "tests/checkpoint/toy_run.h"
#include "tools/launch/embedded_cluster.h"

namespace kvtrain {
namespace {

// Takes `steps` and saves. Returns the values after `more` steps.
Floats TrainAndSave(const Job& job, const std::string& folder, int steps, int more,
                    bool evicts = true) {
  Floats values;
  RunJob(job, [&](KVStore& kv) {
    ToyRun run(kv, evicts);
    run.Train(0, steps);
    EXPECT_OK(kv.save(folder, {.extra = std::to_string(kv.rank())}));
    run.Train(steps, steps + more);
    if (kv.rank() == 0) values = run.Values();
  });
  return values;
}

TEST(Resume, FiftyStepsARestartAndFiftyMoreEqualAHundredOnAnyNumberOfServers) {
  const Scratchpad pad;
  Floats unbroken;
  RunJob(ToyRun::JobOf(2, 1), [&](KVStore& kv) {
    ToyRun run(kv);
    run.Train(0, 100);
    if (kv.rank() == 0) unbroken = run.Values();
  });
  EXPECT_TRUE(SameBits(TrainAndSave(ToyRun::JobOf(2, 3), pad.Path("c"), 50, 50), unbroken));
  for (const int servers : {2, 5}) {
    RunJob(ToyRun::JobOf(2, servers), [&](KVStore& kv) {
      ToyRun run(kv);
      EXPECT_EQ(Must(kv.resume(pad.Path("c"))), std::to_string(kv.rank()));
      run.Train(50, 100);
      EXPECT_TRUE(SameBits(run.Values(), unbroken));
    });
  }
}

TEST(Resume, AnotherNumberOfPartitionsGivesTheSameBits) {
  const Scratchpad pad;
  const Job job = ToyRun::JobOf(1, 1);
  const Floats unbroken = TrainAndSave(job, pad.Path("c"), 12, 12, /*evicts=*/false);
  for (const int partitions : {5, 53}) {
    const auto cluster = Must(EmbeddedCluster::Start({.partitions = partitions}, 60s));
    const auto kv = Must(create("dist_sync", cluster->ForWorker(0, job.options)));
    ToyRun run(*kv, /*evicts=*/false);
    ASSERT_OK(kv->load(pad.Path("c")));
    run.Train(12, 24);
    EXPECT_TRUE(SameBits(run.Values(), unbroken));
  }
}

TEST(Resume, LoadRewindsALiveJobAndResumeDoesNot) {
  const Scratchpad pad;
  std::vector<std::string> warnings;
  Job job = ToyRun::JobOf(2, 2);
  job.options.on_warning = [&](const std::string& warning) { warnings.push_back(warning); };
  RunJob(job, [&](KVStore& kv) {
    ToyRun run(kv);
    EXPECT_EQ(Must(kv.resume(pad.Path("c"))), std::nullopt);
    EXPECT_ERROR(kv.load(pad.Path("c")), "there is no checkpoint in");
    run.Train(0, 3);
    ASSERT_OK(kv.save(pad.Path("c"), {.extra = "3"}));
    run.Train(3, 4);
    const Floats after_four = run.Values();
    EXPECT_EQ(Must(kv.resume(pad.Path("c"))), "3");
    EXPECT_TRUE(SameBits(run.Values(), after_four));
    // A second save before any push must pass on the residuals that were loaded.
    ASSERT_OK(kv.load(pad.Path("c")));
    ASSERT_OK(kv.save(pad.Path("d")));
    ASSERT_OK(kv.load(pad.Path("d/checkpoint-000001/")));
    run.Train(3, 4);
    EXPECT_TRUE(SameBits(run.Values(), after_four));
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("has trained already")));
}

TEST(Resume, RanksThatWereNotSavedGetTheLowestRanksExtra) {
  const Scratchpad pad;
  const Floats saved = TrainAndSave(ToyRun::JobOf(2, 2), pad.Path("c"), 3, 0);
  for (const int workers : {1, 3}) {
    RunJob(ToyRun::JobOf(workers, 2), [&](KVStore& kv) {
      ToyRun run(kv);
      EXPECT_EQ(Must(kv.load(pad.Path("c"))), kv.rank() == 1 ? "1" : "0");
      EXPECT_TRUE(SameBits(run.Values(), saved));
    });
  }
  EXPECT_EQ(Must(ReadExtra(pad.Path("c"), 1)), "1");
  EXPECT_EQ(Must(ReadExtra(pad.Path("none"), 0)), std::nullopt);
}

TEST(Resume, WithoutOptimizerStateOnlyTheValuesAreTaken) {
  const Scratchpad pad;
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1, .momentum = 0.5}));
    ASSERT_OK(kv.init("w", Floats{0}));
    Table table = Must(kv.table("t", {.dim = 1, .init = TableOptions::Init::kZeros}));
    const auto step = [&] {
      EXPECT_OK(kv.push("w", Floats{1}));
      EXPECT_OK(table.push(Ids{7}, Floats{1}));
      return Floats{Pulled(kv, "w", 1)[0], Must(table.contents()).rows.at(0)};
    };
    step();
    ASSERT_OK(kv.save(pad.Path("c")));
    ASSERT_OK(kv.load(pad.Path("c")));
    EXPECT_THAT(step(), Each(-2.5));
    ASSERT_OK(kv.load(pad.Path("c"), {.optimizer_state = false}));
    EXPECT_THAT(step(), Each(-2));
  });
}

TEST(Resume, KeysThatDoNotMatchAreNamedAndNothingChanges) {
  const Scratchpad pad;
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("a", Floats{1}));
    ASSERT_OK(kv.init("b", Floats{2, 3}));
    ASSERT_OK(kv.init("kvtrain/scratch", Floats{4}, {.reduction = true}));
    ASSERT_OK(kv.save(pad.Path("c")));
  });
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("new", Floats{9}));
    EXPECT_ERROR(kv.load(pad.Path("c"), {.strict = false}), "none of its keys");
    ASSERT_OK(kv.init("a", Floats{0}));
    EXPECT_ERROR(kv.load(pad.Path("c")), "it lacks key 'new'");
    EXPECT_THAT(Pulled(kv, "a", 1), ElementsAre(0));
    ASSERT_OK(kv.load(pad.Path("c"), {.strict = false}));
    EXPECT_THAT(Pulled(kv, "a", 1), ElementsAre(1));
    EXPECT_THAT(Pulled(kv, "new", 1), ElementsAre(9));
  });
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("a", Floats{0}));
    EXPECT_ERROR(kv.load(pad.Path("c")), "its key 'b' is not declared");
    ASSERT_OK(kv.init("b", Floats(3)));
    EXPECT_ERROR(kv.load(pad.Path("c"), {.strict = false}),
                 "saved as dense fp32 [2] and declared as dense fp32 [3]");
  });
}

}  // namespace
}  // namespace kvtrain
