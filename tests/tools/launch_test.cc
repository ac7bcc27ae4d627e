#include <csignal>

#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

TEST(Launch, RunsAProgramAsEachWorkerAndKeepsItsOutput) {
  const Scratchpad pad;
  Program launch(
      {"launch", "-n", "3", "-s", "2", "--job-dir", pad.Path("run"), "--", KVTRAIN_EXAMPLE});
  EXPECT_EQ(launch.Wait(), 0);
  EXPECT_EQ(launch.out(), "[worker 0] slope 3.00, intercept -1.00\n");
  EXPECT_EQ(launch.err(), "");
  EXPECT_EQ(ReadFile(pad.Path("run/logs/worker-0.log")), "slope 3.00, intercept -1.00\n");
  EXPECT_THAT(launch.Family(), IsEmpty());
}

TEST(Launch, PassesArgumentsAndVariablesUnchanged) {
  const std::string script =
      R"(printf '%s|' "$1" "$A" "$B" "$C" "$RANK/$WORLD_SIZE" "$KVTRAIN_RANK/$KVTRAIN_NUM_SERVERS")";
  Program launch({"launch", "-n", "2", "-s", "3", "--env", "A=x y=$z", "--env", "B=all",
                  "--env-worker", "B=worker", "--env-server", "C=server", "--", "sh", "-c", script,
                  "sh", "it's \"$(so)\""});
  EXPECT_EQ(launch.Wait(), 0);
  EXPECT_THAT(launch.out(), HasSubstr("[worker 1] it's \"$(so)\"|x y=$z|worker||1/2|1/3|\n"));
}

TEST(Launch, AWorkerThatFailsFailsTheJob) {
  Program launch({"launch", "-n", "2", "--", "sh", "-c",
                  "if [ $RANK = 1 ]; then echo broken >&2; exit 3; fi; sleep 100"});
  EXPECT_EQ(launch.Wait(30s), 1);
  EXPECT_THAT(launch.err(), testing::MatchesRegex(R"(\[worker 1\] broken.)"
                                                  R"(kvtrain: error: worker 1 .* with status 3.)"));
  EXPECT_TRUE(Eventually([&] { return launch.Family().empty(); }, 5s));
}

TEST(Launch, AnErrorInsideAWrapperScriptIsShown) {
  const std::string train = std::string(KVTRAIN_PROGRAM) + " train --train=no.libsvm; ";
  Program failing({"launch", "-n", "1", "--", "sh", "-c", train + "echo cleaning >&2; exit 2"});
  EXPECT_EQ(failing.Wait(), 2);
  EXPECT_THAT(failing.err(), HasSubstr("error: no.libsvm: there is no such file"));
  Program passing({"launch", "-n", "1", "--", "sh", "-c", train + "true"});
  EXPECT_EQ(passing.Wait(), 0);
  EXPECT_THAT(passing.err(), HasSubstr("warning: worker 0: no.libsvm: there is no such file"));
}

TEST(Launch, AWorkerThatExitsWithoutJoiningIsNotWaitedFor) {
  Program launch(
      {"launch", "-n", "2", "--", "sh", "-c", "[ $RANK = 1 ] || exec $0", KVTRAIN_EXAMPLE});
  EXPECT_EQ(launch.Wait(30s), 1);
  EXPECT_EQ(launch.err(), "kvtrain: error: worker 1 exited without joining the job\n");
}

TEST(Launch, AWorkerThatExitsWithoutClosingItsStoreFailsTheJob) {
  for (const char* flag : {"--max-restarts=0", "--max-restarts=3", "--min-workers=1"}) {
    Program launch({"launch", "-n", "2", flag, "--env", "COUNT_FORGETS_TO_CLOSE=1", "--",
                    KVTRAIN_COUNTING_WORKER, "3"});
    EXPECT_EQ(launch.Wait(30s), 1) << flag;
    EXPECT_THAT(launch.err(),
                testing::ContainsRegex("error: worker . exited without closing its store"));
  }
}

TEST(Launch, AWorkerMayReadItsInputForLongerThanTheTimeoutBeforeItJoins) {
  Program launch({"launch", "-n", "2", "--timeout=2", "--", "sh", "-c",
                  "[ $RANK = 0 ] || for i in $(seq 15); do sleep 0.2; cksum $0; done; exec $0 3",
                  KVTRAIN_COUNTING_WORKER});
  EXPECT_EQ(launch.Wait(30s), 0) << launch.err();
  EXPECT_THAT(launch.err(), HasSubstr("waiting for worker 1"));
}

TEST(Launch, TheTerminalCannotStopTheJob) {
  // These are the signals with which a terminal stops a background group that touches it.
  Program launch(
      {"launch", "-n", "1", "--", "sh", "-c", "kill -TTOU 0 && kill -TTIN 0 && echo on"});
  EXPECT_EQ(launch.Wait(30s), 0);
  EXPECT_EQ(launch.out(), "[worker 0] on\n");
}

TEST(Launch, NoProcessSurvivesASignalToTheLauncher) {
  for (const int signal : {SIGINT, SIGHUP, SIGTERM, SIGKILL}) {
    // Each worker has a child, and neither handles SIGTERM.
    Program launch(
        {"launch", "-n", "2", "-s", "2", "--", "sh", "-c", "trap '' TERM; sleep 100 & wait"});
    ASSERT_TRUE(Eventually([&] { return launch.Family().size() == 9; }));
    kill(launch.pid(), signal);
    EXPECT_EQ(launch.Wait(10s), 128 + signal);
    EXPECT_TRUE(Eventually([&] { return launch.Family().empty(); }, 5s));
  }
}

TEST(Launch, TrainIsOneWorkerUnderIt) {
  const Scratchpad pad;
  Program launch({"launch", "-n", "2", "--job-dir", pad.Path("run"), "--", KVTRAIN_PROGRAM, "train",
                  "--train", WriteImages(pad, "a", 300, 1), "--epochs=2"});
  ASSERT_EQ(launch.Wait(), 0) << launch.err();
  const nlohmann::json summary = ReadJson(pad.Path("run/summary.json"));
  EXPECT_EQ(summary["workers"], 2);
  EXPECT_EQ(summary["train_examples"], 600);
  EXPECT_TRUE(summary["accuracy"].is_null());
}

TEST(Bench, MeasuresTheCodecsAndTheStore) {
  const auto run = [](const Args& args) {
    Program bench(Args{"bench", "--json", "--rounds=3", "--values=65536"} + args);
    EXPECT_EQ(bench.Wait(), 0) << bench.err();
    return nlohmann::json::parse(bench.out());
  };
  const nlohmann::json codec = run({"codec"})["codecs"]["2bit-auto"];
  EXPECT_GT(codec["encode_over_memcpy"], 0);
  EXPECT_NEAR(codec["times_smaller"], 15.06, 0.01);
  const nlohmann::json dense = run({"dense", "--keys=2", "-n", "2", "--compression=bf16"});
  EXPECT_EQ(dense["workers"], 2);
  EXPECT_NEAR(dense["bytes_pulled_per_round"], 2 * 2 * 65536, 2000);
  EXPECT_GT(run({"sparse", "--rows=1000", "--ids=300"})["rows_per_second"], 0);
}

}  // namespace
}  // namespace kvtrain
