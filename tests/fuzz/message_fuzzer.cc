// Every message goes to every core that takes messages from outside. None may crash, and whatever
// they answer must itself be well-formed.
#include <cstdlib>

#include "kvstore/client/catalog.h"
#include "kvstore/client/client_core.h"
#include "scheduler/scheduler_core.h"
#include "server/server_core.h"
#include "tests/fuzz/conversation.h"

namespace kvtrain {
namespace {

void CheckWellFormed(const std::vector<RoutedMessage>& answers) {
  for (const RoutedMessage& answer : answers) {
    if (answer.message.FrameBytes() < 1 << 16 && !OverTheWire(answer.message).ok()) std::abort();
  }
}

// A worker that has just sent pulls of a compressed key, a table and a collection.
struct PullingWorker {
  PullingWorker() {
    catalog.SetOptimizer(optim::SGD{}, {}).IgnoreError();
    catalog.SetCompression({Compression::Type::kTwoBitAuto}, {}).IgnoreError();
    catalog.ClaimKey("w", values, {}).IgnoreError();
    catalog.ClaimTable("t", {.dim = 2}).IgnoreError();
    core.Submit(*catalog.Pull("w", values, {}));
    core.Submit(*catalog.PullRows("t", std::vector<uint64_t>{1, 2, 3}, rows, {}, true));
    catalog.ClaimTable("u", {.dim = 2}).IgnoreError();
    catalog.DeclareCollection({"t", "u"}).IgnoreError();
    CollectionClient& collection = **catalog.OpenCollection({"t", "u"});
    core.Submit(collection.Prefetch(*PlanFuzzLookup(collection), {}));
    core.Submit(collection.NextRefresh());
    core.Flush(Time());
  }

  std::vector<float> values = std::vector<float>(1024);
  std::vector<float> rows = std::vector<float>(6);
  Assignment job = OneServerJob(0, kFuzzWorkers, kFuzzPartitions);
  Catalog catalog{proto::KeySpec::SYNC, {}, job};
  ClientCore core{job, 1 << 20, std::chrono::seconds(10)};
};

void Fuzz(std::string_view input) {
  Time now;
  PullingWorker worker;
  ServerCore server(worker.job);
  SchedulerCore scheduler({kFuzzWorkers, 1, kFuzzPartitions}, std::chrono::seconds(10), {}, now);
  SchedulerCore resilient({kFuzzWorkers, 1, kFuzzPartitions, 1, 1, 1}, std::chrono::seconds(10), {},
                          now);
  ServerCore learner(ReplicatedJob(0));
  learner.OnMembership(WithLearner(learner.assignment().membership), now);
  MemberCore member({.timeout = std::chrono::seconds(10)}, now);
  while (!input.empty()) {
    now += std::chrono::milliseconds(500);
    const absl::StatusOr<Message> message = TakeMessage(input);
    if (!message.ok()) continue;
    CheckWellFormed(server.OnMessage("route", *message));
    CheckWellFormed(learner.OnMessage("route", *message, now));
    learner.OnReplicationReceipt(*message, now);
    learner.Flush(now);
    for (SchedulerCore* each : {&scheduler, &resilient}) {
      each->OnMessage("route", *message, now);
      each->Tick(now);
      CheckWellFormed(each->TakeOutgoing());
    }
    member.OnMessage(message, now);
    member.Tick(now);
    worker.core.OnMessage(0, message, now).IgnoreError();
    worker.core.Flush(now);
  }
}

}  // namespace
}  // namespace kvtrain

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kvtrain::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
