// Launched jobs that are meant to outlive some of their processes.
#include <csignal>
#include <filesystem>

#include "tests/support/counting_job.h"

namespace kvtrain {
namespace {

using testing::ContainsRegex;
using testing::Not;

const Args kReplicated = {"-s", "3", "--replicas=2", "--timeout=8"};
const Args kAnyWorkers = {"--env", "COUNT_ANY_WORKERS=1"};

ptrdiff_t LinesOf(const std::string& text) { return std::count(text.begin(), text.end(), '\n'); }

class Recovery : public testing::TestWithParam<std::tuple<std::string, int>> {};

TEST_P(Recovery, TheProcessIsReplacedAndTheSumsStayExact) {
  const auto& [role, signal] = GetParam();
  CountingJob job(kReplicated + Args{"--max-restarts=1"} +
                  (role == "worker" ? kAnyWorkers : Args{}));
  const pid_t victim = job.Signal(role, 0, signal);
  job.AwaitProgress(role, 0, victim);
  EXPECT_THAT(job.launcher().Family(), Not(testing::Contains(victim)));
  EXPECT_EQ(job.Finish(), 0);
  const std::string warnings = job.launcher().err();
  EXPECT_THAT(warnings, ContainsRegex(absl::StrCat("warning: ", role, "( 0)? .pid ", victim, ". .*",
                                                   signal == SIGKILL ? "signal 9" : "silent",
                                                   ".*; starting it again .restart 1 of 1.")));
  EXPECT_THAT(job.launcher().out(), HasSubstr("[worker 0] counted"));
  EXPECT_THAT(job.launcher().Family(), IsEmpty());
  const std::filesystem::directory_iterator left(job.folder());
  EXPECT_EQ(std::distance(begin(left), end(left)), 1) << "only the logs should stay";
}

INSTANTIATE_TEST_SUITE_P(Roles, Recovery,
                         testing::Combine(testing::Values("scheduler", "server", "worker"),
                                          testing::Values(SIGKILL, SIGSTOP)),
                         [](const auto& fault) {
                           return std::get<0>(fault.param) + sigabbrev_np(std::get<1>(fault.param));
                         });

TEST(Restarts, WithNoneLeftAJobGoesOnWithoutWhatItCanSpare) {
  CountingJob job(kReplicated + kAnyWorkers + Args{"--min-workers=1"});
  job.Signal("server", 1, SIGKILL);
  ASSERT_TRUE(job.AwaitWarning("going on without it"));
  job.Signal("worker", 0, SIGKILL);
  ASSERT_TRUE(job.AwaitWarning("warning: worker 0"));
  job.AwaitProgress("worker", 1);
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_THAT(job.launcher().err(),
              ContainsRegex("server 1 .*without it.*worker 0 .*going on without it"));
  EXPECT_EQ(LinesOf(job.launcher().err()), 2);
}

TEST(Restarts, WithNoneLeftTheLossOfWhatIsNeededIsNamed) {
  for (const std::string role : {"worker", "scheduler"}) {
    CountingJob job(kAnyWorkers + Args{"--max-restarts=1", "--timeout=8"});
    const pid_t second = job.AwaitProgress(role, 0, job.Signal(role, 0, SIGKILL));
    job.Signal(role, 0, SIGKILL);
    EXPECT_EQ(job.launcher().Wait(30s), 1);
    EXPECT_THAT(job.launcher().err(), ContainsRegex(absl::StrCat("error: ", role, "( 0)? .pid ",
                                                                 second, ". .*signal 9")));
  }
}

TEST(Restarts, LosingBothCopiesIsAnErrorThatSaysSo) {
  CountingJob job({"-s", "2", "--replicas=2", "--timeout=8"});
  job.Signal("server", 0, SIGSTOP);
  const nlohmann::json nodes = job.Status()["nodes"];
  for (const nlohmann::json& node : nodes) {
    if (node["role"] == "server") kill(node["pid"], SIGKILL);
  }
  EXPECT_EQ(job.launcher().Wait(30s), 1);
  EXPECT_THAT(job.launcher().err(), ContainsRegex("error: server . .*both copies are lost"));
  EXPECT_THAT(job.launcher().out(), Not(HasSubstr("counted")));
}

TEST(Restarts, TheLossOfALastCopyStartsTheWholeJobAgainToResume) {
  CountingJob job({"-s", "2", "--max-restarts=1", "--timeout=8"});
  const pid_t first = job.AwaitProgress("worker", 1);
  job.Signal("server", 0, SIGKILL);
  const pid_t second = job.AwaitProgress("worker", 1, first);
  EXPECT_THAT(ReadFile(absl::StrCat("/proc/", second, "/environ")), HasSubstr("KVTRAIN_RESUME=1"));
  ASSERT_TRUE(job.AwaitWarning("starting the job again"));
  EXPECT_THAT(job.launcher().err(), ContainsRegex("last copy.*starting the job again"));
  job.Signal("server", 1, SIGKILL);
  EXPECT_EQ(job.launcher().Wait(30s), 1);
  EXPECT_THAT(job.launcher().err(), ContainsRegex("error: server 1 .*last copy"));
}

TEST(Restarts, AFailureThatAWorkerReportsAndBadInputAreFinal) {
  // Without COUNT_ANY_WORKERS, the other worker aborts on the first sum that lacks a share. The
  // replacement never joins, or it could be in time for the next round.
  CountingJob job({"--min-workers=1", "--max-restarts=5", "--timeout=8"},
                  R"(mkdir "$1/$RANK" 2>/dev/null || exec sleep 100)");
  job.Signal("worker", 1, SIGKILL);
  EXPECT_EQ(job.launcher().Wait(30s), 1);
  EXPECT_THAT(job.launcher().err(), ContainsRegex("error: worker . .* failed: a sum is"));
  EXPECT_THAT(job.launcher().err(), Not(HasSubstr("restart 2")));

  Program refused({"launch", "-n", "1", "--max-restarts=5", "--", "sh", "-c", "exit 2"});
  EXPECT_EQ(refused.Wait(30s), 2);
  EXPECT_THAT(refused.err(), Not(HasSubstr("again")));
}

TEST(Restarts, AWorkerThatFailsAfterClosingItsStoreFailsTheJob) {
  Program launch({"launch", "-n", "2", "--max-restarts=5", "--", "sh", "-c", "$0 3; exit $RANK",
                  KVTRAIN_COUNTING_WORKER});
  EXPECT_EQ(launch.Wait(30s), 1);
  EXPECT_THAT(launch.err(), testing::MatchesRegex("kvtrain: error: worker 1 .* status 1."));
}

TEST(Restarts, AReplacementThatComesTooLateDoesNotSpoilTheJob) {
  const Scratchpad pad;
  // Worker 1 kills itself once the job has trained, and its replacement lets the other finish.
  const std::string script = R"(
    [ $RANK = 0 ] && exec $0 1 "$1"
    mkdir "$1.once" 2>/dev/null || { touch "$1"; exec sleep 100; }
    (until "$2" status --json | grep -Eq '"step": *[1-9]'; do sleep 0.1; done; kill -9 $$) &
    exec $0 1 "$1")";
  Program launch(
      Args{"launch", "-n", "2", "--min-workers=1", "--max-restarts=1"} + kAnyWorkers +
      Args{"--", "sh", "-c", script, KVTRAIN_COUNTING_WORKER, pad.Path("gate"), KVTRAIN_PROGRAM});
  EXPECT_EQ(launch.Wait(60s), 0) << launch.err();
  EXPECT_THAT(launch.err(), HasSubstr("starting it again"));
}

TEST(Restarts, ADeadJobsStateIsDroppedButALiveOnesIsKept) {
  CountingJob job(kReplicated);
  job.AwaitProgress("worker", 0);
  const Args another = {"launch",    "-n",         "1",  "--max-restarts=1",
                        "--job-dir", job.folder(), "--", KVTRAIN_COUNTING_WORKER,
                        "3"};
  EXPECT_EQ(Program(another).Wait(), 2);
  kill(job.launcher().pid(), SIGKILL);
  ASSERT_TRUE(Eventually([&] { return job.launcher().Family().empty(); }));
  ASSERT_TRUE(std::filesystem::exists(job.folder() + "/scheduler.state"));
  Program next(another);
  EXPECT_EQ(next.Wait(), 0) << next.err();
}

}  // namespace
}  // namespace kvtrain
