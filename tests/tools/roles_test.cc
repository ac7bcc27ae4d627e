// Schedulers and servers started by hand.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <deque>
#include <numeric>
#include <thread>

#include "kvstore/job/environment.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/dialer.h"
#include "tests/support/cutting_proxy.h"
#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

constexpr size_t kMebibyte = 1 << 20;

int PortOf(const Program& role) { return Must(HostPort::Parse(role.ListeningAddress())).port; }

TEST(Roles, AMissingWorkerIsAnnouncedAndThenNamedByEveryRole) {
  Program scheduler({"scheduler", "--workers=3", "--servers=1", "--timeout=3"});
  const std::string address = scheduler.ListeningAddress();
  Program server({"server", "--scheduler", address});
  InParallel(2, [&](int i) {
    std::vector<std::string> warnings;
    const auto keep = [&](const std::string& warning) { warnings.push_back(warning); };
    EXPECT_ERROR(create("dist_sync",
                        {.scheduler = address, .rank = 2 * i, .timeout = 3s, .on_warning = keep}),
                 "gave up waiting for worker 1 after 3 s");
    EXPECT_THAT(warnings, testing::Contains("waiting for worker 1"));
  });
  for (Program* role : {&scheduler, &server}) {
    EXPECT_EQ(role->Wait(), 1);
    EXPECT_THAT(role->err(), HasSubstr("error: gave up waiting for worker 1"));
  }
  EXPECT_THAT(scheduler.err(), HasSubstr("warning: waiting for worker 1\n"));
}

TEST(Roles, StartInAnyOrderAndExitSoonAfterTheLastWorker) {
  const LoopbackPort port;
  std::optional<Program> server;
  std::optional<Program> scheduler;
  InParallel(2, [&](int thread) {
    if (thread == 0) {
      const std::string by_name = "localhost:" + std::to_string(port.port());
      const auto kv = Must(create("dist_sync", {.scheduler = by_name, .timeout = 60s}));
      EXPECT_OK(kv->barrier());
      EXPECT_OK(kv->close());
      return;
    }
    std::this_thread::sleep_for(200ms);
    server.emplace(Args{"server", "--scheduler", port.address(), "--timeout=60"})
        .ListeningAddress();
    scheduler.emplace(
        Args{"scheduler", "-n", "1", "-s", "1", "--port", std::to_string(port.port())});
  });
  EXPECT_EQ(scheduler->Wait(5s), 0) << scheduler->err();
  EXPECT_EQ(server->Wait(5s), 0) << server->err();
}

TEST(Roles, AServerWaitsForTheSchedulerOfItsJobFolder) {
  const Scratchpad pad;
  Program server({"server", "--job-dir", pad.Path("run")});
  EXPECT_EQ(server.Wait(300ms), -1);
  Program scheduler({"scheduler", "-n", "1", "-s", "1", "--job-dir", pad.Path("run")});
  EXPECT_OK(Must(create("dist_sync", {.scheduler = scheduler.ListeningAddress()}))->close());
  EXPECT_EQ(server.Wait(), 0);
}

TEST(Roles, ASchedulerHasEndedBeforeTheOneThatTakesOverListens) {
  const Scratchpad pad;
  const LoopbackPort port;
  const Args command = {"scheduler",
                        "-n",
                        "1",
                        "-s",
                        "1",
                        "--job-dir",
                        pad.Path("run"),
                        "--max-restarts=1",
                        "--take-over",
                        "--port",
                        std::to_string(port.port())};
  Program first(command);
  Program server({"server", "--scheduler", first.ListeningAddress()});
  const auto kv = Must(create("dist_sync", {.scheduler = first.ListeningAddress()}));
  ASSERT_OK(kv->init("w", Floats{7}));
  // It can have the same port only once the first has gone.
  Program second(command);
  EXPECT_EQ(first.Wait(), 1);
  EXPECT_THAT(first.err(), HasSubstr("another scheduler has taken over"));
  EXPECT_THAT(Pulled(*kv, "w", 1), ElementsAre(7));
  EXPECT_OK(kv->close());
  EXPECT_EQ(second.Wait(), 0) << second.err();
  EXPECT_EQ(server.Wait(), 0) << server.err();
}

TEST(Roles, OneCommandServesEveryRoleWithOnlyPsLitesVariables) {
  const Scratchpad pad;
  const LoopbackPort port;
  const Args train = {"train",      "--train",   WriteImages(pad, "a", 300, 1),
                      "--epochs=2", "--job-dir", pad.Path("run")};
  std::deque<Program> roles;
  for (const char* role : {"worker", "server", "scheduler", "server", "worker"}) {
    roles.emplace_back(train, "",
                       Args{std::string("DMLC_ROLE=") + role, "DMLC_PS_ROOT_URI=127.0.0.1",
                            "DMLC_PS_ROOT_PORT=" + std::to_string(port.port()), "DMLC_NUM_WORKER=2",
                            "DMLC_NUM_SERVER=2"});
  }
  for (Program& role : roles) EXPECT_EQ(role.Wait(), 0) << role.err();
  const nlohmann::json summary = ReadJson(pad.Path("run/summary.json"));
  EXPECT_EQ(summary["workers"], 2);
  EXPECT_EQ(summary["train_examples"], 600);
}

TEST(Roles, AKilledServerOrSchedulerIsNamedWithoutALauncher) {
  for (const bool kill_server : {true, false}) {
    Program scheduler({"scheduler", "--workers=1", "--servers=1", "--timeout=4"});
    Program server({"server", "--scheduler", scheduler.ListeningAddress()});
    const auto kv =
        Must(create("dist_sync", {.scheduler = scheduler.ListeningAddress(), .timeout = 60s}));
    // Only this shows that the server too has heard of the start.
    ASSERT_OK(kv->barrier());
    Program& victim = kill_server ? server : scheduler;
    Program& other = kill_server ? scheduler : server;
    kill(victim.pid(), SIGKILL);
    ASSERT_EQ(victim.Wait(), 128 + SIGKILL);

    const std::string name = kill_server ? "server 0 (pid " + std::to_string(server.pid())
                                         : "the scheduler at " + scheduler.ListeningAddress();
    absl::Status status;
    EXPECT_TRUE(Eventually([&] { return !(status = kv->barrier()).ok(); }));
    EXPECT_ERROR(status, name);
    EXPECT_EQ(other.Wait(), 1);
    EXPECT_THAT(other.err(), HasSubstr(name));
  }
}

TEST(Roles, TenThousandPushesThroughAProxyThatCutsConnectionsTotalTenThousand) {
  CuttingProxy proxy;
  const ProcessCluster cluster(1, {"--advertise", proxy.address(), "--server-threads=1"});
  proxy.RelayTo(PortOf(cluster.server));
  const auto kv = cluster.Join(0, "dist_async");
  ASSERT_OK(kv->set_optimizer(optim::SGD{.lr = 1, .rescale_grad = -1}));
  ASSERT_OK(kv->init("count", Floats{0}));
  for (int i = 0; i < 10'000; ++i) ASSERT_OK(kv->push("count", Floats{1}));
  EXPECT_THAT(Pulled(*kv, "count", 1), ElementsAre(10'000));
  EXPECT_GT(proxy.cuts(), 20);
  EXPECT_GT(kv->stats().retries, 20);
}

TEST(Roles, MalformedMessagesAreRefusedAndStopNobody) {
  ProcessCluster cluster(1);
  const auto kv = cluster.Join(0);
  ASSERT_OK(kv->init("w", Floats{7}));
  for (const Program* role : {&cluster.scheduler, &cluster.server}) {
    const int raw = ConnectToLoopback(PortOf(*role));
    const std::string request = "GET / HTTP/1.1\r\n" + std::string(200, '\xff');
    EXPECT_GT(send(raw, request.data(), request.size(), MSG_NOSIGNAL), 0);
    close(raw);

    Credentials credentials = Must(FindCredentials(Must(ReadEnvironment())));
    credentials.shares_memory = false;
    Network network(credentials);
    Dialer dialer(role == &cluster.server ? network.data : network.control,
                  role->ListeningAddress(), 0);
    // Another version, no body, a frame too many and a frame too few.
    std::array<Message, 4> junk;
    junk[0].header.set_version(9);
    junk[2].frames.emplace_back();
    junk[3].header.mutable_replies()->add_replies()->set_has_frame(true);
    for (const Message& message : junk) {
      dialer.Send(message);
      EXPECT_TRUE(Eventually([&] {
        const auto answer = dialer.Receive();
        return answer && answer->ok() && (*answer)->header.has_refusal();
      }));
    }
  }
  EXPECT_THAT(Pulled(*kv, "w", 1), ElementsAre(7));
  EXPECT_OK(kv->close());
  EXPECT_EQ(cluster.server.Wait(), 0);
}

TEST(Roles, AFastPusherBlocksRatherThanPilingUpBehindAStoppedServer) {
  const ProcessCluster cluster(1, {"--server-threads=1"});
  const auto kv = cluster.Join(0, "dist_async");
  const Floats gradient(kMebibyte / 4, -1);
  ASSERT_OK(kv->set_optimizer(optim::SGD{.lr = 1}));
  ASSERT_OK(kv->init("w", Floats(gradient.size())));
  const size_t resident = ResidentBytes(cluster.server.pid());

  Freeze(cluster.server.pid());
  std::atomic<int> pushed = 0;
  std::jthread pusher([&] {
    for (; pushed < 500; ++pushed) ASSERT_OK(kv->push("w", gradient));
  });
  EXPECT_TRUE(Eventually([&] { return pushed >= 8; }));
  std::this_thread::sleep_for(500ms);
  EXPECT_EQ(pushed, 8);
  kill(cluster.server.pid(), SIGCONT);
  pusher.join();
  EXPECT_EQ(Pulled(*kv, "w", gradient.size()), Floats(gradient.size(), 500));
  EXPECT_LT(ResidentBytes(cluster.server.pid()), resident + 16 * kMebibyte);
}

TEST(Roles, MemoryIsFlatOverAMillionRequests) {
  const ProcessCluster cluster(1, {"--server-threads=2"});
  const auto kv = cluster.Join(0);
  ASSERT_OK(kv->set_optimizer(optim::SGD{.lr = 1}));
  std::vector<std::string> keys(100);
  for (size_t i = 0; i < keys.size(); ++i)
    ASSERT_OK(kv->init(keys[i] = std::to_string(i), Floats{0}));
  const auto push_rounds = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      for (const std::string& key : keys) ASSERT_OK(kv->push(key, std::array{-1.0F}));
    }
    ASSERT_OK(kv->barrier());
  };
  push_rounds(1000);
  const size_t server_before = ResidentBytes(cluster.server.pid());
  const size_t client_before = ResidentBytes(getpid());
  push_rounds(10'000);
  EXPECT_THAT(Pulled(*kv, "99", 1), ElementsAre(11'000));
  // A leak of 8 bytes a request would be twice this.
  EXPECT_LT(ResidentBytes(cluster.server.pid()), server_before + 4 * kMebibyte);
  EXPECT_LT(ResidentBytes(getpid()), client_before + 4 * kMebibyte);
}

TEST(Roles, MemoryFollowsTheRowsTouched) {
  // Resident memory counts a worker's shared page once for each queue that maps it.
  const ProcessCluster cluster(1, {"--server-threads=1"});
  const auto kv = cluster.Join(0);
  ASSERT_OK(kv->set_optimizer(optim::SGD{.lr = 1}));
  const size_t before = ResidentBytes(cluster.server.pid());
  ASSERT_OK(kv->init("e", Floats(25 * kMebibyte), {.shape = {100 << 10, 256}, .row_sparse = true}));
  Table table = Must(kv->table("t", {.dim = 256}));
  Ids ids(1024);
  Floats rows(ids.size() * 256);
  for (uint64_t batch = 0; batch < 50; ++batch) {
    std::iota(ids.begin(), ids.end(), batch << 40);
    ASSERT_OK(table.pull(ids, rows));
  }
  EXPECT_LT(ResidentBytes(cluster.server.pid()), before + 10 * kMebibyte);
  for (uint64_t batch = 0; batch < 50; ++batch) {
    std::iota(ids.begin(), ids.end(), batch << 40);
    ASSERT_OK(table.push(ids, rows));
  }
  EXPECT_EQ(Must(table.size()), 50 * 1024);
  EXPECT_GT(ResidentBytes(cluster.server.pid()), before + 45 * kMebibyte);
  EXPECT_LT(ResidentBytes(cluster.server.pid()), before + 70 * kMebibyte);
}

}  // namespace
}  // namespace kvtrain
