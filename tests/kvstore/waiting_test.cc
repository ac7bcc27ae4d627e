// When a wait ends: not while anything in the job makes progress, and for a close not before the
// worker's pushes have been applied.
#include <array>
#include <atomic>
#include <thread>

#include "kvstore/base/time.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

constexpr auto kShortTimeout = 1500ms;

// Repeats `step` for twice the timeout, or until it fails.
absl::Status KeepDoing(const std::function<absl::Status()>& step) {
  absl::Status status;
  for (const Time end = Clock::now() + 2 * kShortTimeout; status.ok() && Clock::now() < end;) {
    status = step();
    std::this_thread::sleep_for(20ms);
  }
  return status;
}

// Worker 1 waits in `wait` while worker 0 does `work`, which is given a table. Returns the former's
// outcome. The scheduler has the workers' timeout, so that news travels at its usual pace.
absl::Status WaitDuring(const std::function<absl::Status(KVStore&)>& wait,
                        const std::function<absl::Status(KVStore&, Table&)>& work) {
  const auto cluster = Must(EmbeddedCluster::Start({.workers = 2, .servers = 2}, kShortTimeout));
  absl::Status outcome;
  InParallel(2, [&](int rank) {
    const auto kv = Must(create("dist_sync", cluster->ForWorker(rank)));
    ASSERT_OK(kv->init("w", Floats(3)));
    Table table = Must(kv->table("t", {.dim = 1}));
    if (rank == 0 && !KeepDoing([&] { return work(*kv, table); }).ok()) return;
    const absl::Status waited = wait(*kv);
    if (rank == 1) outcome = waited;
  });
  return outcome;
}

absl::Status Join(KVStore& kv) { return kv.join(); }

absl::Status Barrier(KVStore& kv) { return kv.barrier(); }

absl::Status ReportProgress(KVStore& kv, Table& /*table*/) {
  kv.report_progress();
  return absl::OkStatus();
}

TEST(Waiting, AJoinLastsWhileAnotherWorkerTrains) {
  EXPECT_OK(
      WaitDuring(Join, [](KVStore& kv, Table& /*table*/) { return kv.push("w", Floats(3)); }));
}

TEST(Waiting, ARoundLastsWhileAnotherWorkerReportsProgress) {
  Floats first(3);
  Floats second(3);
  EXPECT_OK(WaitDuring(
      [&](KVStore& kv) { return kv.pushpull("w", Floats(3), kv.rank() == 0 ? first : second); },
      ReportProgress));
}

TEST(Waiting, ABarrierLastsWhileAnotherWorkerReadsNewRows) {
  std::array<uint64_t, 1> id{};
  Floats row(1);
  EXPECT_OK(WaitDuring(Barrier, [&](KVStore& /*kv*/, Table& table) {
    ++id[0];
    return table.pull(id, row);
  }));
}

TEST(Waiting, PollingIsNoProgress) {
  const std::array<uint64_t, 1> id = {7};
  Floats values(3);
  Floats row(1);
  const auto poll = [&](KVStore& kv, Table& table) {
    absl::Status status = kv.pull("w", values);
    status.Update(table.pull(id, row));
    return status;
  };
  EXPECT_ERROR(WaitDuring(Barrier, poll), "a barrier waits for worker 0");
}

TEST(Closing, WaitsUntilThePushesHaveBeenApplied) {
  std::atomic<bool> completing = false;
  RunJob({.workers = 2}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(3)));
    if (kv.rank() == 1) {
      std::this_thread::sleep_for(300ms);
      completing = true;
    }
    ASSERT_OK(kv.push("w", Floats(3, 1)));
    EXPECT_OK(kv.close());
    EXPECT_TRUE(completing);
  });
}

TEST(Closing, ReportsARoundThatIsRefusedLater) {
  RunJob({.workers = 2, .may_fail = true}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(3)));
    if (kv.rank() == 1) std::this_thread::sleep_for(300ms);
    ASSERT_OK(
        kv.push("w", Floats(3), {.weight = kv.rank() == 0 ? std::optional(1.0) : std::nullopt}));
    EXPECT_ERROR(kv.close(), "it changed nothing");
  });
}

TEST(Closing, ReportsAPushToAKeyThatNeverGetsItsFirstValues) {
  RunJob({.workers = 2, .options = {.timeout = kShortTimeout}, .may_fail = true}, [](KVStore& kv) {
    if (kv.rank() == 0) return;
    ASSERT_OK(kv.init("w", Floats(3)));
    ASSERT_OK(kv.push("w", Floats(3)));
    EXPECT_ERROR(kv.close(), "waits for its init by worker 0");
  });
}

TEST(Closing, ReportsARefusedPushWhoseFutureIsStillHeld) {
  RunJob({.may_fail = true, .limits = {.memory = 64 << 10}}, [](KVStore& kv) {
    Floats values(10'000);
    ASSERT_OK(kv.init("w", values));
    ASSERT_OK(kv.set_optimizer(optim::Adam{}));
    const Future refused = kv.pushpull_async("w", values, values);
    EXPECT_ERROR(kv.close(), "--server-memory");
  });
}

}  // namespace
}  // namespace kvtrain
