#include <array>
#include <csignal>
#include <filesystem>
#include <map>
#include <thread>

#include "kvstore/transport/dialer.h"
#include "kvstore/transport/listener.h"
#include "tests/support/counting_job.h"
#include "tests/support/cutting_proxy.h"

namespace kvtrain {
namespace {

using testing::Not;

const std::string kSecret = "0123456789abcdef-right";

// Whether a peer with these credentials gets any answer at all.
bool GetsAnswer(const nlohmann::json& node, const Credentials& credentials, Duration timeout) {
  Network network(credentials);
  Dialer peer(node["role"] == "server" ? network.data : network.control, node["address"], 1);
  Message query;
  query.header.mutable_status_query();
  peer.Send(query);
  return Eventually([&] { return peer.Receive().value_or(absl::UnavailableError("")).ok(); },
                    timeout);
}

TEST(Security, TheRightfulUserIsToldWhatIsWrongWithTheSecret) {
  const Args roles = {"scheduler", "-n", "1", "-s", "1"};
  const Program guarded(roles, "", {"KVTRAIN_SECRET=" + kSecret});
  const Program open(roles + Args{"--insecure"});
  for (const auto& [scheduler, secret, message] :
       std::vector<std::tuple<const Program*, std::string, std::string>>{
           {&guarded, "0123456789abcdef-rihgt", "the secret is wrong"},
           {&guarded, "", "it needs the job's secret"},
           {&open, kSecret, "it runs without a secret"}}) {
    for (const char* command : {"status", "server"}) {
      Program stranger({command, "--scheduler", scheduler->ListeningAddress(), "--timeout=60"}, "",
                       {"KVTRAIN_SECRET=" + secret});
      EXPECT_EQ(stranger.Wait(), 2);
      EXPECT_THAT(stranger.err(), HasSubstr(message));
    }
  }
  // A user who has set no secret may look at a job that has none.
  EXPECT_EQ(Program({"status", "--scheduler", open.ListeningAddress(), "--timeout=60"}).Wait(), 0);
  const Scratchpad pad;
  Program owner({"status", "--scheduler", guarded.ListeningAddress()}, "",
                {"KVTRAIN_SECRET_FILE=" + pad.Write("secret", kSecret + "\r\n")});
  EXPECT_EQ(owner.Wait(), 0);
  EXPECT_THAT(owner.out(), HasSubstr("waits for worker 0, and server 0"));
}

TEST(Security, AProxyWithNobodyBehindItIsNotTakenForAWrongSecret) {
  CuttingProxy proxy;
  const LoopbackPort nobody;
  proxy.RelayTo(nobody.port());
  Program status({"status", "--scheduler", proxy.address(), "--timeout=1"}, "",
                 {"KVTRAIN_SECRET=" + kSecret});
  EXPECT_EQ(status.Wait(), 1);
  EXPECT_THAT(status.err(), HasSubstr("has not answered"));
}

TEST(Security, KnowingTheListenersPublicKeyIsNotEnough) {
  Channel guarded(Channel::Purpose::kControl, {kSecret});
  Listener listener = Must(Listener::Open(guarded, {"127.0.0.1:0"}));
  for (const bool own_key : {true, false}) {
    zmq::context_t context;
    zmq::socket_t socket(context, zmq::socket_type::dealer);
    socket.set(zmq::sockopt::linger, 0);
    guarded.keys()->SecureDialer(socket, 0);
    std::array<char, 41> public_key{};
    std::array<char, 41> secret_key{};
    ASSERT_EQ(zmq_curve_keypair(public_key.data(), secret_key.data()), 0);
    if (own_key) socket.set(zmq::sockopt::curve_publickey, public_key.data());
    if (own_key) socket.set(zmq::sockopt::curve_secretkey, secret_key.data());
    socket.connect("tcp://" + listener.address());
    ASSERT_TRUE(socket.send(zmq::buffer(Message().header.SerializeAsString())));
    std::array items = {listener.PollItem()};
    Poll(items, Clock::now() + (own_key ? 500ms : 60s));
    EXPECT_EQ(IsReadable(items[0]), !own_key);
  }
}

TEST(Security, ALocalJobIsClosedToOthersButNotToItsOwner) {
  CountingJob job({});
  job.AwaitProgress("worker", 0);
  const std::string file = job.folder() + "/job.secret";
  EXPECT_EQ(std::filesystem::status(file).permissions(), std::filesystem::perms{0600});
  const std::string secret = ReadFile(file).substr(0, 64);
  for (const nlohmann::json status = job.Status(); const nlohmann::json& node : status["nodes"]) {
    if (node["role"] == "worker") continue;
    const bool same_host = node["role"] == "server";
    EXPECT_TRUE(GetsAnswer(node, {secret, same_host}, 60s));
    EXPECT_FALSE(GetsAnswer(node, {kSecret, same_host}, 300ms));
    EXPECT_FALSE(GetsAnswer(node, {}, 300ms));
  }
  for (const pid_t pid : job.launcher().Family()) {
    EXPECT_THAT(ReadFile(absl::StrCat("/proc/", pid, "/cmdline")), Not(HasSubstr(secret)));
  }
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_FALSE(std::filesystem::exists(file));
}

TEST(Security, TheSecretStaysOutOfLogs) {
  const Scratchpad pad;
  Program launch(
      {"launch", "-n", "1", "--job-dir", pad.Path("run"), "--", "printenv", "KVTRAIN_SECRET"});
  EXPECT_EQ(launch.Wait(), 0);
  EXPECT_EQ(launch.out(), "[worker 0] <secret>\n");
  EXPECT_EQ(ReadFile(pad.Path("run/logs/worker-0.log")), "<secret>\n");
}

TEST(Security, ABadSecretFileIsRefused) {
  const Scratchpad pad;
  for (const auto& [path, message] :
       std::vector<std::pair<std::string, std::string>>{{pad.Path("none"), "No such file"},
                                                        {pad.Write("blank", " \n"), "is empty"},
                                                        {"/dev/zero", "is longer than"}}) {
    Program scheduler({"scheduler", "-n", "1", "-s", "1"}, "", {"KVTRAIN_SECRET_FILE=" + path});
    EXPECT_EQ(scheduler.Wait(), 2);
    EXPECT_THAT(scheduler.err(), HasSubstr(message));
  }
}

TEST(Connections, ABusyPeerKeepsItsConnectionBeyondEveryTimeout) {
  Channel channel(Channel::Purpose::kData, {kSecret});
  Listener listener = Must(Listener::Open(channel, {"127.0.0.1:0"}));
  Dialer peer(channel, listener.address(), 0);
  Message query;
  query.header.mutable_status_query();
  peer.Send(query);
  std::map<Route, int> counts;
  int total = 0;
  const auto have_arrived = [&](int count) {
    peer.Receive();
    for (; const auto received = listener.Receive(); ++total) ++counts[received->route];
    return total == count;
  };
  ASSERT_TRUE(Eventually([&] { return have_arrived(1); }));
  // More than ZeroMQ queues by default.
  constexpr int kMessages = 3000;
  for (int sent = 2; sent < kMessages; ++sent) peer.Send(query);
  for (const Time end = Clock::now() + 8s; Clock::now() < end; peer.Refresh()) {
    std::this_thread::sleep_for(100ms);
  }
  peer.Send(query);
  EXPECT_TRUE(Eventually([&] { return have_arrived(kMessages); }));
  EXPECT_EQ(counts.size(), 1);
}

TEST(Security, AControlFrameOverTheLimitIsDropped) {
  Channel channel(Channel::Purpose::kControl, {});
  Listener listener = Must(Listener::Open(channel, {"127.0.0.1:0"}));
  for (const size_t mebibytes : {17, 15}) {
    Dialer peer(channel, listener.address(), 1);
    Message message;
    message.header.mutable_heartbeat()->set_error(std::string(mebibytes << 20, 'x'));
    peer.Send(message);
    std::array items = {listener.PollItem()};
    Poll(items, Clock::now() + (mebibytes > 16 ? 500ms : 60s));
    EXPECT_EQ(listener.Receive().has_value(), mebibytes < 16);
  }
}

}  // namespace
}  // namespace kvtrain
