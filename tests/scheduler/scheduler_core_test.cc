#include "scheduler/scheduler_core.h"

#include "tests/support/checks.h"

namespace kvtrain {
namespace {

using namespace std::chrono_literals;

// Two workers and a server, with an hour to start.
class SchedulerCoreTest : public testing::Test {
 protected:
  // Returns the answer.
  proto::Header SendHeartbeat(uint64_t incarnation, proto::Role role, std::optional<int> rank,
                              proto::Phase phase = proto::PHASE_STARTING) {
    Message message;
    proto::Node& node = *message.header.mutable_heartbeat()->mutable_node();
    node.set_role(role);
    if (rank) node.set_rank(*rank);
    node.set_incarnation(incarnation);
    node.set_pid(incarnation);
    node.set_host("host");
    node.set_phase(phase);
    const Route route = std::to_string(incarnation);
    core_.OnMessage(route, message, now_);
    proto::Header answer;
    for (const RoutedMessage& sent : core_.TakeOutgoing()) {
      if (sent.route == route) answer = sent.message.header;
    }
    return answer;
  }

  // Lets time pass while the first `alive` of server 0, worker 0 and worker 1 send heartbeats.
  void Advance(Duration duration, int alive) {
    for (const Time end = now_ + duration; now_ < end && !core_.outcome(); now_ += 1s) {
      for (int i = 0; i < alive; ++i) {
        SendHeartbeat(i + 1, i == 0 ? proto::ROLE_SERVER : proto::ROLE_WORKER, std::max(0, i - 1));
      }
      core_.Tick(now_);
    }
  }

  Time now_;
  SchedulerCore core_{{2, 1}, 1h, {}, now_};
};

TEST_F(SchedulerCoreTest, AMissingWorkerIsNamedWhileAwaitedAndAtTheDeadline) {
  Advance(59min, 2);
  EXPECT_EQ(SendHeartbeat(2, proto::ROLE_WORKER, 0).job().detail(), "worker 1");
  EXPECT_FALSE(core_.outcome());
  Advance(2min, 2);
  EXPECT_ERROR(core_.outcome().value(), "gave up waiting for worker 1 after 3600 s");
}

TEST_F(SchedulerCoreTest, ChosenRanksLeaveRoomForClaimedOnes) {
  SendHeartbeat(7, proto::ROLE_WORKER, std::nullopt);
  EXPECT_EQ(core_.Awaited(), "1 of 2 workers, and server 0");
  SendHeartbeat(8, proto::ROLE_WORKER, 0);
  SendHeartbeat(9, proto::ROLE_SERVER, std::nullopt);
  const proto::JobState job = SendHeartbeat(7, proto::ROLE_WORKER, std::nullopt).job();
  EXPECT_EQ(job.rank(), 1);
  EXPECT_THAT(job.membership().worker_incarnations(), ElementsAre(8, 7));
}

TEST_F(SchedulerCoreTest, NodesThatDoNotFitAreRefusedAndHarmNothing) {
  Advance(1s, 3);
  const auto refusal = [&](proto::Role role, std::optional<int> rank) {
    return FromProto(SendHeartbeat(9, role, rank, proto::PHASE_FAILED).refusal());
  };
  EXPECT_ERROR(refusal(proto::ROLE_WORKER, 1), "already has worker 1 (pid 3 on host)");
  EXPECT_ERROR(refusal(proto::ROLE_WORKER, 2), "has 2 workers, so no rank 2");
  EXPECT_ERROR(refusal(proto::ROLE_SERVER, std::nullopt), "already has its 1 servers");
  EXPECT_ERROR(refusal(proto::ROLE_SCHEDULER, 0), "only workers and servers");
  Advance(1min, 3);
  EXPECT_FALSE(core_.outcome());
}

TEST_F(SchedulerCoreTest, ASilentNodeFailsTheJobByName) {
  Advance(1s, 3);
  Advance(8s, 2);
  EXPECT_EQ(SendHeartbeat(2, proto::ROLE_WORKER, 0).job().phase(), proto::PHASE_RUNNING);
  Advance(10s, 2);
  EXPECT_ERROR(core_.outcome().value(), "worker 1 (pid 3 on host) has been silent for 10 s");
}

TEST_F(SchedulerCoreTest, ItsOwnPauseKillsNobody) {
  Advance(1s, 3);
  now_ += 1min;
  core_.Tick(now_);
  Advance(1min, 3);
  EXPECT_FALSE(core_.outcome());
}

TEST_F(SchedulerCoreTest, TheJobEndsWhenTheLastWorkerDoes) {
  Advance(1s, 3);
  SendHeartbeat(3, proto::ROLE_WORKER, 1, proto::PHASE_FINISHED);
  Advance(1min, 2);
  EXPECT_FALSE(core_.outcome());
  SendHeartbeat(2, proto::ROLE_WORKER, 0, proto::PHASE_FINISHED);
  EXPECT_EQ(SendHeartbeat(1, proto::ROLE_SERVER, 0).job().phase(), proto::PHASE_FINISHED);
  SendHeartbeat(1, proto::ROLE_SERVER, 0, proto::PHASE_FINISHED);
  core_.Tick(now_);
  EXPECT_OK(core_.outcome().value());
}

}  // namespace
}  // namespace kvtrain
