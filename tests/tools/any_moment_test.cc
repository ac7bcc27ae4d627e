// Launched jobs whose processes are killed or frozen while they start, load, save or end.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/support/subprocess.h"
#include "tests/worker/live_run.h"

namespace kvtrain {
namespace {

using testing::ContainsRegex;
using testing::Not;

const Args kRestarts = {"-n", "2", "--max-restarts=9", "--timeout=3"};

// The running processes of a role, whether or not they have registered.
std::vector<pid_t> ProcessesOf(const Program& launcher, const std::string& role) {
  std::vector<pid_t> pids = launcher.Family();
  std::erase_if(pids, [&](pid_t pid) {
    const std::string words = ReadFile(absl::StrCat("/proc/", pid, "/cmdline"));
    const std::string variables = ReadFile(absl::StrCat("/proc/", pid, "/environ"));
    if (role == "worker") return !absl::StrContains(variables, "LOCAL_RANK=");
    return !absl::StrContains(words, "kvtrain" + std::string(1, '\0') + role);
  });
  return pids;
}

struct RandomFault {
  static RandomFault Draw(std::mt19937& random) {
    const Args roles = {"scheduler", "server", "worker", "worker"};
    // Early moments are the likelier, since the start has the most phases.
    return {.role = roles[random() % roles.size()],
            .which = random() % 3,
            .signal = random() % 2 == 0 ? SIGKILL : SIGSTOP,
            .delay = std::chrono::milliseconds(random() % (4U << random() % 8)),
            .replicated = random() % 2 == 0};
  }

  Args Flags() const {
    return kRestarts + Args{"-s", "2", replicated ? "--replicas=2" : "--replicas=1"};
  }

  // Counts the delay from when the role first has a process. False if it has none left by then.
  bool Inject(Program& launcher) const {
    // A short job may be over before any of its processes has been seen.
    EXPECT_TRUE(
        Eventually([&] { return !ProcessesOf(launcher, role).empty() || launcher.Wait(0s) >= 0; }));
    std::this_thread::sleep_for(delay);
    std::vector<pid_t> victims = ProcessesOf(launcher, role);
    if (victims.empty()) return false;
    if (role != "worker" || which < 2) victims = {victims[which % victims.size()]};
    return std::ranges::count_if(victims, [&](pid_t pid) { return kill(pid, signal) == 0; }) > 0;
  }

  std::string role;
  // For workers, 2 is all of them at once.
  size_t which;
  int signal;
  Duration delay;
  bool replicated;
};

// Calls trial(fault) until it has returned true, for a fault that hit, `count` times a trial.
void ForRandomFaults(int count, const std::function<bool(const RandomFault&)>& trial) {
  for (int seed = 0, hits = 0; hits < count * Trials() && !testing::Test::HasFailure(); ++seed) {
    ASSERT_LT(seed, 3 * count * Trials()) << "most faults came after the end";
    std::mt19937 random(seed);
    const RandomFault fault = RandomFault::Draw(random);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": signal ", fault.signal, " to ", fault.role, " ",
                              fault.which, " after ", InSeconds(fault.delay)));
    if (trial(fault)) ++hits;
  }
}

Args Resuming(const Scratchpad& pad, const Args& flags, const std::string& before = "") {
  return Args{"launch"} + flags +
         Args{"--", "sh", "-c", before + "\nexec $0 \"$1\"", KVTRAIN_RESUMING_WORKER, pad.Path("")};
}

void ExpectExactSums(Program& launch, const Scratchpad& pad) {
  ASSERT_EQ(launch.Wait(60s), 0) << launch.err();
  EXPECT_EQ(ReadFile(pad.Path("sum-0")), "90 90") << launch.err();
  EXPECT_EQ(ReadFile(pad.Path("sum-1")), "90 90") << launch.err();
  EXPECT_TRUE(Eventually([&] { return launch.Family().empty(); }, 5s));
}

TEST(AnyMoment, AProgramThatResumesEndsOnExactSums) {
  ForRandomFaults(8, [](const RandomFault& fault) {
    const Scratchpad pad;
    Program launch(Resuming(pad, fault.Flags()));
    const bool hit = fault.Inject(launch);
    ExpectExactSums(launch, pad);
    return hit;
  });
}

TEST(AnyMoment, AResumedRunOfTrainCountsEveryExample) {
  const Scratchpad pad;
  const Args train = {"train", "--train", WriteImages(pad, "a", 600, 1), "--schedule=constant",
                      "--checkpoint-every=5"};
  ASSERT_EQ(Program(train + Args{"-n", "2", "--epochs=1", "--job-dir", pad.Path("first")}).Wait(),
            0);
  ForRandomFaults(4, [&](const RandomFault& fault) {
    const Scratchpad run;
    std::filesystem::copy(pad.Path("first"), run.Path(""),
                          std::filesystem::copy_options::recursive);
    Program launch(train + fault.Flags() +
                   Args{"--epochs=4", "--resume", "--job-dir", run.Path("")});
    const bool hit = fault.Inject(launch);
    EXPECT_EQ(launch.Wait(60s), 0) << launch.err();
    EXPECT_EQ(ReadJson(run.Path("summary.json"))["train_examples"], 4 * 600) << launch.err();
    return hit;
  });
}

TEST(AnyMoment, AWorkerFrozenBeforeItRegistersIsReplaced) {
  const Scratchpad pad;
  Program launch(
      Resuming(pad, kRestarts, R"(mkdir "$1/once" 2>/dev/null && sh -c 'kill -STOP $$')"));
  ExpectExactSums(launch, pad);
  EXPECT_THAT(launch.err(), ContainsRegex("worker . .*frozen for 1.5 s; starting it again"));
}

TEST(AnyMoment, AWorkerThatHangsBeforeItRegistersStartsTheJobAgainButNotToResume) {
  const Scratchpad pad;
  Program launch(
      Resuming(pad, kRestarts,
               R"(echo "resume=$KVTRAIN_RESUME"; mkdir "$1/once" 2>/dev/null && sleep 100)"));
  ExpectExactSums(launch, pad);
  EXPECT_THAT(launch.err(), ContainsRegex("gave up waiting for worker .*starting the job again"));
  EXPECT_THAT(launch.out(), Not(HasSubstr("resume=1")));
}

TEST(AnyMoment, AWorkerKilledAfterItsCloseIsNotTakenForDone) {
  const Scratchpad pad;
  Program launch(Resuming(pad, kRestarts, R"(
      if [ $RANK = 1 ] && mkdir "$1/once" 2>/dev/null; then $0 "$1"; rm "$1/sum-1"; kill -9 $$; fi)"));
  ExpectExactSums(launch, pad);
  EXPECT_THAT(launch.err(), HasSubstr("after it had closed its store; starting the job again"));
}

Args WithSlowDisk(int milliseconds) {
  return {"-n", "2", "--timeout=2", absl::StrCat("--env-server=LD_PRELOAD=", KVTRAIN_SLOW_DISK),
          absl::StrCat("--env-server=SLOW_DISK_MS=", milliseconds)};
}

TEST(SlowDisk, ASaveMayOutlastTheTimeout) {
  const Scratchpad pad;
  Program first(Resuming(pad, {"-n", "2"}));
  ExpectExactSums(first, pad);
  // That leaves one save to do, of 24 files that are written one after another, with two
  // syncs each.
  std::filesystem::remove_all(pad.Path("checkpoints/checkpoint-000003"));
  const Time start = Clock::now();
  Program launch(Resuming(pad, WithSlowDisk(75) + Args{"--partitions=24", "--server-threads=1"}));
  ExpectExactSums(launch, pad);
  EXPECT_GT(Clock::now() - start, 3s);
}

TEST(SlowDisk, OneThatHangsIsNamed) {
  const Scratchpad pad;
  Program launch(Resuming(pad, WithSlowDisk(1'000'000)));
  EXPECT_EQ(launch.Wait(30s), 1);
  EXPECT_THAT(launch.err(), ContainsRegex("timed out after 2 s: server 0 at .* has not written"));
}

}  // namespace
}  // namespace kvtrain
