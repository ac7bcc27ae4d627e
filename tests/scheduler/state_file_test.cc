#include "scheduler/state_file.h"

#include <fstream>

#include "kvstore/membership/member_core.h"
#include "tests/scheduler/job_fixture.h"
#include "tests/support/files.h"

namespace kvtrain {
namespace {

using namespace std::chrono_literals;

const JobShape kStoredShape{
    .workers = 2, .servers = 2, .partitions = 4, .replicas = 2, .min_workers = 1};

// A job that has lost a worker, and replaced a server.
proto::SchedulerState EventfulState() {
  ScheduledJob job(kStoredShape);
  job.Advance(1s);
  job.Kill(21);
  job.Kill(10);
  job.heartbeating.insert(110);
  job.Advance(2s);
  return job.saved.value();
}

TEST(StateFile, GivesBackWhatWasWrittenAndRefusesAllElse) {
  const Scratchpad pad;
  const std::string path = pad.Path("state");
  EXPECT_FALSE(Must(ReadStateFile(path, kStoredShape)));
  proto::SchedulerState state = EventfulState();
  ASSERT_OK(WriteStateFile(path, state));
  EXPECT_EQ(Must(ReadStateFile(path, kStoredShape)).value().SerializeAsString(),
            state.SerializeAsString());
  EXPECT_ERROR(ReadStateFile(path, {}), "its job has --workers 2 --servers 2 --partitions 4");

  const std::string bytes = ReadFile(path);
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, bytes.substr(0, i)}) {
      std::ofstream(path, std::ios::binary) << damaged;
      ASSERT_THAT(ReadStateFile(path, kStoredShape).status().ToString(),
                  HasSubstr("it is damaged"));
    }
  }
  state.set_version(kStateVersion + 1);
  ASSERT_OK(WriteStateFile(path, state));
  EXPECT_ERROR(ReadStateFile(path, kStoredShape), "from a later release");
}

// Every later release must be able to resume this job.
TEST(StateFile, OfVersionOneIsResumed) {
  ScheduledJob job(kStoredShape);
  job.saved = Must(ReadStateFile(KVTRAIN_FIXTURES "/scheduler-1.state", kStoredShape));
  job.Restart();
  const proto::Membership membership = job.SendHeartbeat(20).job().membership();
  EXPECT_EQ(membership.epoch(), 5);
  EXPECT_EQ(Assignment{.membership = membership}.queues(), 1);
  EXPECT_THAT(membership.worker_incarnations(), ElementsAre(20, 0));
  EXPECT_THAT(membership.server_incarnations(), ElementsAre(110, 11));
  for (const proto::Placement& placement : membership.placements()) {
    EXPECT_TRUE(placement.primary() == 1 && placement.has_backup() && placement.backup() == 0);
  }
  EXPECT_ERROR(FromProto(job.SendHeartbeat(10).refusal()), "it was replaced");
  EXPECT_ERROR(FromProto(job.SendHeartbeat(21).refusal()), "worker 1 (pid 21 on host0) was killed");
}

}  // namespace
}  // namespace kvtrain
