// A launcher's agents, reached through a stand-in for ssh that runs its command on this host.
#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

class Remote : public testing::Test {
 protected:
  // Each of two workers runs `script`, whose $0 is the counting worker and $1 a folder. The shell
  // commands of `login` run before the agent's, which is in $command.
  Program& Launch(const Args& flags, const std::string& script, const std::string& login = "") {
    const std::string ssh = pad_.Write(
        "ssh", "#!/bin/sh\nfor command; do :; done\n" + login + "\nexec sh -c \"$command\"\n");
    std::filesystem::permissions(ssh, std::filesystem::perms::owner_all);
    return launcher_.emplace(
        Args{"launch", "-n", "2", "-H", pad_.Write("hosts", "127.0.0.1\n"), "--job-dir", folder_} +
            flags + Args{"--", "sh", "-c", script, KVTRAIN_COUNTING_WORKER, pad_.Path("")},
        "", Args{absl::StrCat("PATH=", pad_.Path(""), ":", std::getenv("PATH"))});
  }

  const Scratchpad pad_;
  const std::string folder_ = pad_.Path("run");
  std::optional<Program> launcher_;
};

TEST_F(Remote, AHangupLetsTheWorkersFinishEvenInsideAWrapper) {
  Program& launch = Launch({"--env", "COUNT_HANDLES_SIGTERM=1"},
                           "[ $RANK = 0 ] && exec $0 1 /none; $0 1 /none; sleep 100");
  ASSERT_TRUE(Eventually([&] {
    Program status({"status", "--job-dir", folder_, "--json"});
    return status.Wait() == 0 && nlohmann::json::parse(status.out())["nodes"].back()["step"] > 20;
  })) << launch.err();
  kill(launch.pid(), SIGHUP);
  EXPECT_EQ(launch.Wait(30s), 128 + SIGHUP);
  EXPECT_THAT(launch.out(), HasSubstr("[worker 0] stopped after"));
  EXPECT_THAT(launch.out(), HasSubstr("[worker 1] stopped after"));
  EXPECT_TRUE(Eventually([&] { return launch.Family().empty(); }, 5s));
}

TEST_F(Remote, AWorkerFrozenBeforeItRegistersIsReplaced) {
  Program& launch = Launch({"--max-restarts=3", "--timeout=3"},
                           R"(mkdir "$1/once" 2>/dev/null && kill -STOP $$; exec $0 3)");
  EXPECT_EQ(launch.Wait(30s), 0) << launch.err();
  EXPECT_THAT(launch.err(), HasSubstr("frozen for 1.5 s; starting it again"));
}

TEST_F(Remote, ABannerAndALoginScriptsOutputDoNoHarm) {
  Program& launch =
      Launch({"--env", "BYTES=\xff\n"}, R"(printf %s "$BYTES" >"$1/bytes$RANK"; exec $0 3)",
             "echo Welcome >&2; printf motd; printf 'no line end' >&2");
  EXPECT_EQ(launch.Wait(60s), 0) << launch.err();
  EXPECT_THAT(launch.out(), HasSubstr("counted 3 rounds"));
  EXPECT_THAT(launch.err(), HasSubstr("[worker 1] no line end\n"));
  EXPECT_THAT(launch.err(), testing::Not(HasSubstr("agent")));
  EXPECT_EQ(ReadFile(pad_.Path("bytes1")), "\xff\n");
}

TEST_F(Remote, ALoginScriptThatTakesTheAgentsInputIsNamed) {
  Program& launch = Launch({}, "true", "read -r answer");
  EXPECT_EQ(launch.Wait(60s), 2);
  EXPECT_THAT(launch.err(), HasSubstr("check that no login script reads the standard input"));
}

TEST_F(Remote, AnOldSlurmIsNamed) {
  // It lists no host, so the launcher never gets as far as srun.
  const auto errors_with = [&](const std::string& version) {
    std::filesystem::permissions(
        pad_.Write("scontrol", "#!/bin/sh\n[ $1 != --version ] || echo " + version + "\n"),
        std::filesystem::perms::owner_all);
    Program launch({"launch", "--launcher=slurm", "-n", "1", "true"}, "",
                   {absl::StrCat("PATH=", pad_.Path(""), ":", std::getenv("PATH")),
                    "SLURM_JOB_NODELIST=none"});
    EXPECT_EQ(launch.Wait(), 2);
    return launch.err();
  };
  EXPECT_THAT(errors_with("slurm 20.02.7"), HasSubstr("which Slurm 20.02.7 lacks"));
  EXPECT_THAT(errors_with("slurm-wlm 21.08.5"),
              testing::ContainsRegex("warning: the steps of Slurm 21.08.5.*names no host"));
  for (const char* version : {"slurm 22.05.0", "slurm 25.11.1", "unknown"}) {
    EXPECT_EQ(errors_with(version), "kvtrain: error: SLURM_JOB_NODELIST names no host\n");
  }
}

TEST_F(Remote, AnotherVersionOnTheHostIsNamed) {
  // This makes the launcher's version ten times the agent's.
  Program& launch = Launch({}, "true", "command=${command}0");
  EXPECT_EQ(launch.Wait(60s), 1);
  EXPECT_THAT(launch.err(),
              testing::ContainsRegex(
                  "check that the host has this version of kvtrain.*has protocol version"));
}

}  // namespace
}  // namespace kvtrain
