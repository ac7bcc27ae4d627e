// Two servers and a worker, fed message by message.
#include <array>

#include "kvstore/client/catalog.h"
#include "kvstore/client/client_core.h"
#include "server/server_core.h"
#include "tests/support/checks.h"
#include "tests/support/cores.h"

namespace kvtrain {
namespace {

using namespace std::chrono_literals;

// One partition, with server 0 as its primary and server 1 as its backup. Nothing runs the backlogs
// but the servers themselves. The key "w" counts the pushes.
class Replication : public testing::Test {
 protected:
  static constexpr size_t kValues = 4096;
  static constexpr size_t kPushBytes = kValues * sizeof(float);
  static constexpr size_t kBacklogBytes = 10 * kPushBytes;

  Replication() {
    EXPECT_OK(catalog_.SetOptimizer(optim::SGD{.lr = 1}, {}));
    client_.Submit(Must(catalog_.ClaimKey("w", zeros_, {})));
    client_.Submit(Must(catalog_.Init("w", zeros_)));
    Settle();
  }

  static Assignment JobOf(uint32_t rank, uint64_t incarnation) {
    Assignment job = OneServerJob(0, 1, 1);
    job.rank = rank;
    job.incarnation = incarnation;
    job.membership.set_replicas(2);
    job.membership.add_server_incarnations(98);
    job.membership.add_server_addresses("server:2");
    job.membership.mutable_placements(0)->set_backup(1);
    return job;
  }

  proto::Placement& NextEpoch() {
    membership_.set_epoch(membership_.epoch() + 1);
    return *membership_.mutable_placements(0);
  }

  void Announce() {
    for (ServerCore& server : servers_) server.OnMembership(membership_, now_);
    client_.OnMembership(membership_, now_);
  }

  void MakeLearner() {
    proto::Placement& placement = NextEpoch();
    placement.clear_backup();
    placement.set_learner(1);
    placement.set_learner_since(membership_.epoch());
    Announce();
  }

  void Push() { client_.Submit(Must(catalog_.Push("w", Floats(kValues, -1), {}))); }

  // Carries messages for a while, between the servers too unless they are `apart`. Returns how many
  // operations completed.
  size_t Settle(bool apart = false) {
    for (int turn = 0; turn < 50; ++turn, now_ += 100ms) {
      for (const auto& [link, message] : client_.Flush(now_)) Deliver(link, "worker", message);
      for (size_t from = 0; from < servers_.size(); ++from) {
        for (const auto& [to, message] : servers_[from].Flush(now_)) {
          if (!apart) Deliver(to, "server", message);
        }
        Answer(from, servers_[from].TakeReplies());
      }
    }
    for (const auto& operation : client_.completed()) EXPECT_OK(operation->status);
    return std::exchange(client_.completed(), {}).size();
  }

  void Deliver(size_t to, const Route& from, const Message& message) {
    Answer(to, servers_[to].OnMessage(from, message, now_));
  }

  void Answer(size_t from, const std::vector<RoutedMessage>& replies) {
    for (const RoutedMessage& reply : replies) {
      if (reply.route == "worker") {
        EXPECT_OK(client_.OnMessage(from, reply.message, now_));
      } else {
        servers_[1 - from].OnReplicationReceipt(reply.message, now_);
      }
    }
  }

  // Server `lost` leaves the job, and the count is pulled from the other.
  float CountWithout(uint32_t lost) {
    proto::Placement& placement = NextEpoch();
    placement.Clear();
    placement.set_primary(1 - lost);
    membership_.set_server_incarnations(static_cast<int>(lost), 0);
    servers_[1 - lost].OnMembership(membership_, now_);
    client_.OnMembership(membership_, now_);
    Floats values(kValues, NAN);
    client_.Submit(Must(catalog_.Pull("w", values, {})));
    Settle();
    return values[0];
  }

  size_t DrainedBy(size_t server) {
    return servers_[server].TakeReplicaReport().value_or(ReplicaReport()).drained.size();
  }

  const Floats zeros_ = Floats(kValues);
  Time now_;
  proto::Membership membership_ = JobOf(0, 100).membership;
  Catalog catalog_{proto::KeySpec::SYNC, {}, JobOf(0, 100)};
  ClientCore client_{JobOf(0, 100), 1 << 20, 1h};
  std::array<ServerCore, 2> servers_ = {
      ServerCore(JobOf(0, 99), {.piece_bytes = 1024, .backlog_bytes = kBacklogBytes}),
      ServerCore(JobOf(1, 98), {.backlog_bytes = kBacklogBytes})};
};

TEST_F(Replication, ABackupConfirmsOnReceiptLagsWithinItsLimitAndCatchesUpToTakeOver) {
  for (uint64_t pushes = 1; pushes <= 30; ++pushes) {
    Push();
    ASSERT_EQ(Settle(), 1);
    const uint64_t applied = servers_[1].Find(0)->step();
    EXPECT_LT(applied, pushes);
    EXPECT_LE((pushes - applied) * kPushBytes, kBacklogBytes);
  }
  EXPECT_EQ(CountWithout(0), 30);
}

TEST_F(Replication, AHandoverWaitsForTheBackupAndLosesNoPush) {
  Push();
  EXPECT_EQ(Settle(/*apart=*/true), 0);
  NextEpoch().set_handover_since(2);
  Announce();
  Push();
  EXPECT_EQ(Settle(/*apart=*/true), 0);
  EXPECT_EQ(DrainedBy(0), 0);
  EXPECT_EQ(Settle(), 1);
  EXPECT_EQ(DrainedBy(0), 1);

  // The former primary hears of the swap last, and must keep what is forwarded to it meanwhile.
  proto::Placement& placement = NextEpoch();
  placement.Clear();
  placement.set_primary(1);
  placement.set_backup(0);
  servers_[1].OnMembership(membership_, now_);
  client_.OnMembership(membership_, now_);
  EXPECT_EQ(Settle(), 1);
  EXPECT_EQ(CountWithout(1), 2);
}

TEST_F(Replication, APrimaryServesAgainIfItsHandoverIsCalledOff) {
  NextEpoch().set_handover_since(2);
  Announce();
  Push();
  EXPECT_EQ(Settle(), 0);
  EXPECT_EQ(CountWithout(1), 1);
}

TEST_F(Replication, ALearnerRebuildsInItsBacklogAndReportsOnlyThen) {
  MakeLearner();
  Push();
  EXPECT_EQ(Settle(), 1);
  EXPECT_TRUE(servers_[1].Lags(0));
  EXPECT_FALSE(servers_[1].TakeReplicaReport());
  servers_[1].backlog().RunDownTo(0);
  EXPECT_EQ(servers_[1].TakeReplicaReport().value_or(ReplicaReport()).rebuilt.size(), 1);
  EXPECT_EQ(CountWithout(0), 1);
}

// No receipt comes back, so only the requests make the primary send further pieces.
TEST_F(Replication, ASnapshotKeepsPaceWithTheRequestsThatItsLearnerMustKeep) {
  MakeLearner();
  for (size_t keys = 0; servers_[1].Find(0) == nullptr; ++keys) {
    ASSERT_LE(keys * kPushBytes, kBacklogBytes + 2 * kPushBytes);
    const std::string key = std::to_string(keys);
    Must(catalog_.ClaimKey(key, zeros_, {}));
    client_.Submit(Must(catalog_.Init(key, zeros_)));
    for (const auto& [link, message] : client_.Flush(now_)) Deliver(link, "worker", message);
    for (const auto& [to, message] : servers_[0].Flush(now_)) {
      servers_[to].OnMessage("server", message, now_);
    }
  }
}

}  // namespace
}  // namespace kvtrain
