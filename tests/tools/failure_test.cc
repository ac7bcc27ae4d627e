// A training job whose processes are killed, frozen or interrupted.
#include <csignal>

#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

// Trains until something stops it.
class EndlessJob : public testing::Test {
 protected:
  // Returns the job's nodes, once all workers and servers have taken steps.
  nlohmann::json AwaitTraining() {
    nlohmann::json nodes;
    EXPECT_TRUE(Eventually([&] {
      Program status({"status", "--job-dir", pad_.Path("run"), "--json"});
      if (status.Wait() != 0) return false;
      nodes = nlohmann::json::parse(status.out())["nodes"];
      return std::count_if(nodes.begin(), nodes.end(), [](auto& n) { return n["step"] > 0; }) == 4;
    })) << train_.err();
    return nodes;
  }

  const Scratchpad pad_;
  Program train_{{"train", "--train", WriteImages(pad_, "a", 2000, 1), "--epochs=100000", "-n", "2",
                  "-s", "2", "--timeout=6", "--job-dir", pad_.Path("run")}};
};

TEST_F(EndlessJob, StatusShowsEveryNode) {
  std::vector<std::string> nodes;
  for (const nlohmann::json& node : AwaitTraining()) {
    nodes.push_back(node["role"].get<std::string>() + node["rank"].dump());
    EXPECT_TRUE(node["alive"].get<bool>());
    EXPECT_NE(node["host"], "");
    EXPECT_THAT(train_.Family(), testing::Contains(node["pid"].get<pid_t>()));
  }
  EXPECT_THAT(nodes, ElementsAre("scheduler0", "server0", "server1", "worker0", "worker1"));
  Program table({"status", "--job-dir", pad_.Path("run")});
  EXPECT_EQ(table.Wait(), 0);
  EXPECT_THAT(table.out(), HasSubstr("the job is running\nROLE"));
}

TEST_F(EndlessJob, KeepsItsFolderFromASecondJob) {
  AwaitTraining();
  Program second({"launch", "-n", "1", "--job-dir", pad_.Path("run"), "--", "true"});
  EXPECT_EQ(second.Wait(), 2);
  EXPECT_THAT(second.err(), HasSubstr("another job is running in"));
  EXPECT_EQ(Program({"status", "--job-dir", pad_.Path("run")}).Wait(), 0);
}

TEST_F(EndlessJob, GoesOnAfterBeingSuspendedForLongerThanItsTimeout) {
  const nlohmann::json nodes = AwaitTraining();
  kill(train_.pid(), SIGTSTP);
  for (const nlohmann::json& node : nodes) {
    const std::string stat = "/proc/" + node["pid"].dump() + "/stat";
    ASSERT_TRUE(Eventually([&] { return absl::StrContains(ReadFile(stat), ") T "); }));
  }
  EXPECT_EQ(train_.Wait(7s), -1);
  const size_t printed = train_.out().size();
  kill(train_.pid(), SIGCONT);
  EXPECT_EQ(train_.Wait(1s), -1) << train_.err();
  EXPECT_TRUE(Eventually([&] { return train_.out().size() > printed; }));
}

class Fault : public EndlessJob,
              public testing::WithParamInterface<std::tuple<std::string, int>> {};

TEST_P(Fault, EndsTheJobWithinTheTimeoutAndNamesTheRole) {
  const auto& [role, signal] = GetParam();
  pid_t victim = 0;
  for (const nlohmann::json& node : AwaitTraining()) {
    if (node["role"] == role) victim = node["pid"];
  }
  ASSERT_THAT(train_.Family(), testing::Contains(victim));
  ASSERT_EQ(kill(victim, signal), 0);
  EXPECT_EQ(train_.Wait(6s), 1);
  const std::string error = train_.err();
  EXPECT_THAT(error,
              HasSubstr(role == "scheduler" ? role : role + " 1 (pid " + std::to_string(victim)));
  EXPECT_THAT(error, testing::ContainsRegex(signal == SIGKILL ? "signal 9" : "for 3 s"));
  EXPECT_EQ(std::count(error.begin(), error.end(), '\n'), 1) << error;
  EXPECT_THAT(train_.Family(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Roles, Fault,
                         testing::Combine(testing::Values("scheduler", "server", "worker"),
                                          testing::Values(SIGKILL, SIGSTOP)),
                         [](const auto& fault) {
                           return std::get<0>(fault.param) + sigabbrev_np(std::get<1>(fault.param));
                         });

}  // namespace
}  // namespace kvtrain
