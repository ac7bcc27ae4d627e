// Servers and schedulers that are killed or frozen, with nothing but their heartbeats to tell.
#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <numeric>

#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

// Three servers and a scheduler as processes, for two workers that are threads of the test.
class Failover : public testing::Test {
 protected:
  // Enough chunks for every server to have some.
  static constexpr size_t kValues = 6 * 256;

  void Start(int replicas) {
    flags_ = {"scheduler",
              "-n",
              "2",
              "-s",
              "3",
              "--replicas=" + std::to_string(replicas),
              "--max-restarts=1",
              "--timeout=8",
              "--job-dir",
              pad_.Path("")};
    address_ = scheduler_.emplace(flags_).ListeningAddress();
    for (size_t rank = 0; rank < servers_.size(); ++rank) StartServer(rank);
  }

  void StartServer(size_t rank) {
    servers_[rank].emplace(Args{"server", "--scheduler", address_, "--rank", std::to_string(rank),
                                "--server-threads=2"});
  }

  static void Kill(Program& victim) {
    ASSERT_EQ(kill(victim.pid(), SIGKILL), 0);
    ASSERT_EQ(victim.Wait(), 128 + SIGKILL);
  }

  void ReplaceScheduler() {
    Kill(*scheduler_);
    scheduler_.emplace(flags_ + Args{"--port", address_.substr(address_.rfind(':') + 1)});
  }

  // Until server `rank` is the one last started, and has its share of the primaries and backups.
  void AwaitRebuild(size_t rank) {
    ASSERT_TRUE(Eventually([&] {
      Program status({"status", "--scheduler", address_, "--json"});
      if (status.Wait() != 0) return false;
      const auto report = nlohmann::json::parse(status.out());
      const nlohmann::json& server = report["nodes"][1 + rank];
      return server["pid"] == servers_[rank]->pid() && server["primaries"] == 16 &&
             server["backups"] == 16 && report["exposed_partitions"] == 0;
    }));
  }

  std::unique_ptr<KVStore> Join(int rank) const {
    auto kv = Must(create(
        "dist_async", {.scheduler = address_, .rank = rank, .timeout = 60s, .chunk_bytes = 1024}));
    EXPECT_OK(kv->set_optimizer(optim::SGD{.lr = 1}));
    EXPECT_OK(kv->init("count", Floats(kValues)));
    return kv;
  }

  const Scratchpad pad_;
  Args flags_;
  std::string address_;
  std::optional<Program> scheduler_;
  std::array<std::optional<Program>, 3> servers_;
};

TEST_F(Failover, AHundredThousandPushesAcrossKillsTotalExactlyThat) {
  Start(/*replicas=*/2);
  constexpr int kEach = 50'000;
  constexpr int kStretch = kEach / 5;
  // Each kill begins within a stretch of pushes, which cannot end before the recovery has. A
  // stretch's last pushes wait for the kill, so that each worker sends some to a dead server.
  constexpr int kAfterKill = 100;
  std::atomic<int> pushed = 0;
  std::atomic<int> kills = 0;
  std::atomic<int> recoveries = 0;
  Ids ids(100'000);
  std::iota(ids.begin(), ids.end(), 0);
  const Floats rows = RandomFloats(8 * ids.size(), 1);

  InParallel(3, [&](int thread) {
    if (thread == 2) {
      for (int stage = 1; stage <= 3; ++stage, ++recoveries) {
        EXPECT_TRUE(Eventually([&] { return pushed > stage * kStretch + 100; }, 120s));
        if (stage == 3) {
          ReplaceScheduler();
          continue;
        }
        Kill(*servers_[stage]);
        ++kills;
        StartServer(stage);
        AwaitRebuild(stage);
      }
      return;
    }
    const auto kv = Join(thread);
    Table table = Must(kv->table("rows", {.dim = 8, .init = TableOptions::Init::kZeros}));
    if (thread == 0) {
      ASSERT_OK(table.push(ids, rows));
    }
    const Floats plus_one(kValues, -1);
    for (int push = 0; push < kEach; ++push) {
      const int server_kills_due = std::min(2, (push + kAfterKill) / kStretch - 1);
      ASSERT_TRUE(Eventually(
          [&] { return kills >= server_kills_due && recoveries >= push / kStretch - 1; }, 120s));
      ASSERT_OK(kv->push("count", plus_one));
      if (thread == 0) pushed = push;
    }
    ASSERT_OK(kv->barrier());
    EXPECT_THAT(Pulled(*kv, "count", kValues), Each(100'000));
    Floats stored = Must(table.contents()).rows;
    for (float& value : stored) value = -value;
    EXPECT_TRUE(stored == rows);
    EXPECT_GT(kv->stats().retries, 0);
    EXPECT_OK(kv->close());
  });
  EXPECT_EQ(scheduler_->Wait(), 0) << scheduler_->err();
  for (auto& server : servers_) EXPECT_EQ(server->Wait(), 0) << server->err();
}

TEST_F(Failover, AFrozenServerIsFencedWhenItWakes) {
  Start(/*replicas=*/2);
  InParallel(2, [&](int rank) {
    const auto kv = Join(rank);
    ASSERT_OK(kv->barrier());
    if (rank == 0) Freeze(servers_[1]->pid());
    for (int push = 0; push < 50; ++push) ASSERT_OK(kv->push("count", Floats(kValues, -1)));
    ASSERT_OK(kv->barrier());
    if (rank == 0) {
      kill(servers_[1]->pid(), SIGCONT);
      EXPECT_EQ(servers_[1]->Wait(), 1);
      EXPECT_THAT(servers_[1]->err(), HasSubstr("the job went on, as server 1 (pid"));
    }
    ASSERT_OK(kv->barrier());
    EXPECT_THAT(Pulled(*kv, "count", kValues), Each(100));
  });
  EXPECT_EQ(scheduler_->Wait(), 0) << scheduler_->err();
}

TEST_F(Failover, AnEmptyServerInALastCopysPlaceServesNoZeros) {
  Start(/*replicas=*/1);
  std::atomic<int> past_barrier = 0;
  InParallel(2, [&](int rank) {
    const auto kv = Join(rank);
    ASSERT_OK(kv->push("count", Floats(kValues, -1)));
    ASSERT_OK(kv->barrier());
    ++past_barrier;
    if (rank == 1) {
      EXPECT_ERROR(kv->barrier(), "server 1 (pid");
      return;
    }
    // One worker may leave a barrier before the server has answered the other.
    ASSERT_TRUE(Eventually([&] { return past_barrier == 2; }));
    const std::string address = servers_[1]->ListeningAddress();
    Kill(*servers_[1]);
    servers_[1].emplace(Args{"server", "--scheduler", address_, "--rank=1", "--port",
                             address.substr(address.rfind(':') + 1)});
    Floats values(kValues);
    EXPECT_ERROR(kv->pull("count", values), "it had the last copy of 16 partitions");
  });
}

}  // namespace
}  // namespace kvtrain
