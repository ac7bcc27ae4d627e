#include "tests/support/job.h"

#include <thread>
#include <vector>

namespace kvtrain {

void InParallel(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(body, i);
}

void RunJob(const Job& job, const std::function<void(KVStore&)>& worker) {
  const auto cluster =
      Must(EmbeddedCluster::Start({job.workers, job.servers}, 60s, job.transport, job.limits));
  InParallel(job.workers, [&](int rank) {
    const auto kv = create(job.type, cluster->ForWorker(rank, job.options));
    ASSERT_OK(kv);
    worker(**kv);
    EXPECT_TRUE(Succeeded((*kv)->close()) || job.may_fail);
  });
}

Floats Pulled(KVStore& kv, const std::string& key, size_t count, const PullOptions& options) {
  Floats values(count, NAN);
  EXPECT_OK(kv.pull(key, values, options));
  return values;
}

}  // namespace kvtrain
