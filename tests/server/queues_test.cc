// Jobs whose servers have several queues.
#include <numeric>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

using Transport = EmbeddedCluster::Transport;

struct QueuedRun {
  Floats values;
  // How many messages a barrier takes, which is one for each queue of each server.
  uint64_t links = 0;
};

QueuedRun TrainWithThreads(JobShape shape, int threads, Transport transport) {
  constexpr size_t kValues = 30'000;
  shape.workers = 3;
  const auto cluster = Must(EmbeddedCluster::Start(shape, 60s, transport, {.threads = threads}));
  QueuedRun run;
  InParallel(shape.workers, [&](int rank) {
    const auto kv = Must(create("dist_sync", cluster->ForWorker(rank, {.chunk_bytes = 2048})));
    ASSERT_OK(kv->set_optimizer(optim::Adam{}));
    ASSERT_OK(kv->set_gradient_compression({Compression::Type::kTwoBitAuto}));
    Floats values = RandomFloats(kValues, 1);
    ASSERT_OK(kv->init("w", values));
    Table table = Must(kv->table("t", {.dim = 4}));
    Ids ids(500);
    for (uint64_t step = 0; step < 5; ++step) {
      std::iota(ids.begin(), ids.end(), 100 * step + rank);
      ASSERT_OK(table.push(ids, RandomFloats(4 * ids.size(), 10 * step + rank)));
      ASSERT_OK(kv->pushpull("w", RandomFloats(kValues, 10 * step + rank), values));
    }
    if (rank == 0) run.values = Must(table.contents()).rows;
    const Stats before = kv->stats();
    ASSERT_OK(kv->barrier());
    if (rank == 0) {
      run.links = kv->stats().messages - before.messages;
      run.values.insert(run.values.end(), values.begin(), values.end());
    }
    EXPECT_EQ(kv->stats().retries, 0);
    EXPECT_OK(kv->close());
  });
  return run;
}

TEST(Queues, GiveTheSameBitsOnAnyServersThreadsAndTransport) {
  const QueuedRun one = TrainWithThreads({.servers = 1}, 1, Transport::kInProcess);
  EXPECT_EQ(one.links, 1);
  const std::vector<std::pair<QueuedRun, uint64_t>> others = {
      {TrainWithThreads({.servers = 1}, 8, Transport::kEncrypted), 8},
      {TrainWithThreads({.servers = 2}, 3, Transport::kInProcess), 6},
      {TrainWithThreads({.servers = 5}, 2, Transport::kLoopback), 10},
      {TrainWithThreads({.servers = 2, .replicas = 2}, 2, Transport::kEncrypted), 4},
      {TrainWithThreads({.servers = 3, .replicas = 2}, 2, Transport::kSharedMemory), 6},
  };
  for (const auto& [run, links] : others) {
    EXPECT_TRUE(SameBits(run.values, one.values));
    EXPECT_EQ(run.links, links);
  }
}

}  // namespace
}  // namespace kvtrain
