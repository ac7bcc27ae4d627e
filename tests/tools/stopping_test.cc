// What a launcher does on a signal, and when it loses its terminal or its output.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/support/counting_job.h"

namespace kvtrain {
namespace {

using testing::ContainsRegex;
using testing::Not;

const Args kHandlesSigterm = {"--env", "COUNT_HANDLES_SIGTERM=1"};

bool Says(const Program& launch, const std::string& text) {
  return Eventually([&] { return absl::StrContains(launch.out(), text); });
}

TEST(Sigterm, ReachesWorkersThatHandleItWhileTheServersStay) {
  for (const bool to_every_process : {false, true}) {
    CountingJob job({"-s", "2", "--env", "COUNT_HANDLES_SIGTERM=1"});
    job.AwaitProgress("worker", 0);
    // Servers and the scheduler take up the signal within a second of the start.
    std::vector<pid_t> others;
    for (const nlohmann::json status = job.Status(); const nlohmann::json& node : status["nodes"]) {
      if (node["role"] != "worker" && to_every_process) others.push_back(node["pid"]);
    }
    for (const pid_t pid : others) {
      ASSERT_TRUE(Eventually([&] {
        return testing::Value(ReadFile(absl::StrCat("/proc/", pid, "/status")),
                              ContainsRegex("SigCgt:.[0-9a-f]{12}[4-7]"));
      }));
      kill(pid, SIGTERM);
    }
    kill(job.launcher().pid(), SIGTERM);
    EXPECT_EQ(job.launcher().Wait(30s), 128 + SIGTERM);
    EXPECT_THAT(job.launcher().out(), HasSubstr("[worker 0] stopped after"));
    EXPECT_THAT(job.launcher().out(), HasSubstr("[worker 1] stopped after"));
    EXPECT_THAT(job.launcher().Family(), IsEmpty());
  }
}

TEST(Stopping, CtrlCAndAHangupLetTheWorkersFinishToo) {
  for (const int signal : {SIGINT, SIGHUP}) {
    CountingJob job(kHandlesSigterm);
    job.AwaitProgress("worker", 0);
    kill(job.launcher().pid(), signal);
    EXPECT_EQ(job.launcher().Wait(30s), 128 + signal);
    EXPECT_THAT(job.launcher().out(), HasSubstr("[worker 0] stopped after"));
    EXPECT_THAT(job.launcher().out(), HasSubstr("[worker 1] stopped after"));
    EXPECT_THAT(job.launcher().Family(), IsEmpty());
  }
}

TEST(Stopping, ASecondSignalEndsTheWaitUnlessItIsAHangup) {
  for (const int signal : {SIGTERM, SIGINT}) {
    Program launch({"launch", "-n", "1", "--", "sh", "-c",
                    "trap 'echo heard' TERM; echo ready; while :; do sleep 0.1; done"});
    ASSERT_TRUE(Says(launch, "ready"));
    kill(launch.pid(), signal);
    ASSERT_TRUE(Says(launch, "heard"));
    kill(launch.pid(), SIGHUP);
    EXPECT_EQ(launch.Wait(1500ms), -1);
    kill(launch.pid(), signal);
    EXPECT_EQ(launch.Wait(30s), 128 + signal);
  }
}

TEST(Stopping, TheWaitEndsWhenNothingMakesProgress) {
  const Scratchpad pad;
  Program launch(Args{"launch", "-n", "1", "--timeout=2", "--", "sh", "-c",
                      "trap 'exec sleep 100' TERM; $0 1 $1 & echo ready; wait",
                      KVTRAIN_COUNTING_WORKER, pad.Path("gate")});
  ASSERT_TRUE(Says(launch, "ready"));
  kill(launch.pid(), SIGTERM);
  ASSERT_EQ(launch.Wait(3s), -1) << "the worker still counts";
  // The count ends, and its wrapper sleeps on.
  pad.Write("gate", "");
  EXPECT_EQ(launch.Wait(30s), 128 + SIGTERM);
  EXPECT_THAT(launch.err(), HasSubstr("no progress for 2 s"));
}

TEST(Stopping, ReachesTheProgramInsideAWrapperScript) {
  const Scratchpad pad;
  Program launch(Args{"launch", "-n", "1", "--job-dir", pad.Path("run")} + kHandlesSigterm +
                 Args{"--", "sh", "-c", "$0 1 /none; sleep 100", KVTRAIN_COUNTING_WORKER});
  ASSERT_TRUE(Eventually([&] {
    Program status({"status", "--job-dir", pad.Path("run"), "--json"});
    return status.Wait() == 0 && nlohmann::json::parse(status.out())["nodes"].back()["step"] > 20;
  }));
  kill(launch.pid(), SIGINT);
  EXPECT_EQ(launch.Wait(30s), 128 + SIGINT);
  EXPECT_THAT(launch.out(), HasSubstr("[worker 0] stopped after"));
}

TEST(Stopping, UnderNohupAHangupChangesNothing) {
  const auto before = std::signal(SIGHUP, SIG_IGN);
  CountingJob job(kHandlesSigterm);
  std::signal(SIGHUP, before);
  job.AwaitProgress("worker", 0);
  kill(job.launcher().pid(), SIGHUP);
  job.AwaitProgress("worker", 0);
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_THAT(job.launcher().out(), Not(HasSubstr("stopped")));
}

TEST(Stopping, AClosedPipeEndsNoJobButWorkersKeepTheirSigpipe) {
  const Scratchpad pad;
  const std::string pipe = pad.Path("pipe");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  Program launch({"launch", "-n", "1", "--job-dir", pad.Path("run"), "--", "sh", "-c",
                  "until [ -e $0 ]; do sleep 0.05; done; yes | head -1; $1 3", pad.Path("closed"),
                  KVTRAIN_COUNTING_WORKER},
                 pipe);
  close(reader);
  pad.Write("closed", "");
  EXPECT_EQ(launch.Wait(30s), 0);
  EXPECT_EQ(ReadFile(pad.Path("run/logs/worker-0.log")), "y\ncounted 3 rounds\n");
}

TEST(Stopping, AReaderThatIsStuckHoldsUpNoJobAndMissesNothing) {
  const Scratchpad pad;
  const std::string pipe = pad.Path("pipe");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int idle_reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  Program launch({"launch", "-n", "1", "--", "sh", "-c", "seq 50000; $0 3; touch $1",
                  KVTRAIN_COUNTING_WORKER, pad.Path("done")},
                 pipe);
  ASSERT_TRUE(Eventually([&] { return std::filesystem::exists(pad.Path("done")); }, 30s));
  const std::string output = ReadFile(pipe);
  close(idle_reader);
  EXPECT_EQ(std::ranges::count(output, '\n'), 50'001);
  EXPECT_EQ(launch.Wait(30s), 0);
}

}  // namespace
}  // namespace kvtrain
