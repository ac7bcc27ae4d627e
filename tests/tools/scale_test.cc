// Launched jobs whose servers and workers change while they run.
#include <csignal>
#include <string>
#include <vector>

#include "tests/support/counting_job.h"

namespace kvtrain {
namespace {

// The `field` of each process of that role that is in the job, by rank.
std::vector<int> FieldOfLive(const CountingJob& job, const std::string& role, const char* field) {
  const nlohmann::json status = job.Status();
  std::vector<int> values;
  for (const nlohmann::json& node : status["nodes"]) {
    if (node["role"] == role && node["alive"] == true) values.push_back(node[field]);
  }
  return values;
}

// Returns what the command has printed, and expects its exit status.
std::string ScaleJob(const CountingJob& job, const Args& flags, int status = 0) {
  Program scale(Args{"scale", "--job-dir", job.folder()} + flags);
  EXPECT_EQ(scale.Wait(100s), status) << scale.err();
  return scale.out() + scale.err();
}

class ScaleWithReplicas : public testing::TestWithParam<const char*> {};

TEST_P(ScaleWithReplicas, ServersComeAndGoAndTheSumsStayExact) {
  CountingJob job({"-s", "2", "--max-servers=4", GetParam()});
  job.AwaitProgress("worker", 0);
  ScaleJob(job, {"--servers=4"});
  EXPECT_THAT(FieldOfLive(job, "server", "primaries"), ElementsAre(12, 12, 12, 12));
  EXPECT_THAT(ScaleJob(job, {"--servers=1"}), testing::ContainsRegex("server +3 .* left"));
  EXPECT_THAT(FieldOfLive(job, "server", "primaries"), ElementsAre(48));
  ScaleJob(job, {"--servers=3"});
  job.AwaitProgress("server", 2);
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_EQ(job.launcher().err(), "");
  EXPECT_THAT(job.launcher().Family(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Copies, ScaleWithReplicas,
                         testing::Values("--replicas=1", "--replicas=2"));

TEST(Scale, AServerOfAJobWithNoFlagsHandsItsPartitionsOverOnSigterm) {
  CountingJob job({"-s", "2"});
  job.Signal("server", 0, SIGTERM);
  ASSERT_TRUE(job.AwaitWarning("server 0 has left the job; going on without it"));
  EXPECT_THAT(FieldOfLive(job, "server", "primaries"), ElementsAre(48));
  ScaleJob(job, {"--servers=2"});
  job.AwaitProgress("server", 0);
  EXPECT_EQ(job.Finish(), 0) << job.launcher().err();
}

TEST(Scale, WorkersWithNoHandlerComeAndGoAtNoRestart) {
  CountingJob job({"--min-workers=1", "--max-workers=3", "--env", "COUNT_ANY_WORKERS=1"});
  job.AwaitProgress("worker", 0);
  ScaleJob(job, {"--workers=3"});
  job.AwaitProgress("worker", 2);
  ScaleJob(job, {"--workers=1"});
  EXPECT_THAT(FieldOfLive(job, "worker", "rank"), ElementsAre(0));
  job.AwaitProgress("worker", 0);
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_EQ(job.launcher().err(), "");
}

TEST(Scale, AJobThatStartsAgainGetsBackToItsSize) {
  CountingJob job({"--max-servers=2", "--max-restarts=1"});
  job.AwaitProgress("worker", 0);
  ScaleJob(job, {"--servers=2"});
  const pid_t added = job.AwaitProgress("server", 1);
  job.Signal("server", 0, SIGKILL);
  ASSERT_TRUE(job.AwaitWarning("starting the job again"));
  job.AwaitProgress("server", 1, added);
  EXPECT_EQ(job.Finish(), 0) << job.launcher().err();
}

TEST(Scale, ASizeOutOfRangeIsRefusedAndTheJobGoesOn) {
  CountingJob job({});
  job.AwaitProgress("worker", 0);
  EXPECT_THAT(ScaleJob(job, {}, 2), HasSubstr("--workers or --servers is needed"));
  EXPECT_THAT(ScaleJob(job, {"--servers=0"}, 2), HasSubstr("--servers"));
  EXPECT_THAT(ScaleJob(job, {"--servers=2"}, 2), HasSubstr("--max-servers"));
  EXPECT_THAT(ScaleJob(job, {"--workers=1"}, 2), HasSubstr("--min-workers"));
  EXPECT_EQ(job.Finish(), 0);
}

}  // namespace
}  // namespace kvtrain
