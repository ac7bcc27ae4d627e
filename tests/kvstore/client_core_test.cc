#include "kvstore/client/client_core.h"

#include "kvstore/client/catalog.h"
#include "server/server_core.h"
#include "tests/support/checks.h"
#include "tests/support/cores.h"

namespace kvtrain {
namespace {

using namespace std::chrono_literals;

// Worker 0 of two, with its server. Worker 1 never speaks, so no round closes.
class ClientCoreTest : public testing::Test {
 protected:
  static constexpr size_t kChunk = 256;

  // The budget is two chunks.
  ClientCoreTest()
      : catalog_(proto::KeySpec::SYNC, {.chunk_bytes = 4 * kChunk}, OneServerJob(0, 2, 4)),
        client_(OneServerJob(0, 2, 4), 8 * kChunk, 1h),
        server_(OneServerJob(0, 2, 4)) {}

  void Declare(const std::string& key, size_t chunks) {
    const Floats zeros(chunks * kChunk);
    client_.Submit(Must(catalog_.ClaimKey(key, zeros, {})));
    client_.Submit(Must(catalog_.Init(key, zeros)));
    Settle();
  }

  void Push(const std::string& key, size_t chunks, int priority = 0) {
    client_.Submit(Must(catalog_.Push(key, Floats(chunks * kChunk), {priority})));
  }

  // One round trip. Returns the key of each frame that left.
  std::string Exchange(bool lose_requests = false) {
    std::string keys;
    for (const auto& [server, message] : client_.Flush(now_)) {
      for (const proto::Request& request : message.header.requests().requests()) {
        for (const proto::Part& part : request.parts())
          keys += part.has_frame() ? request.key() : "";
      }
      if (lose_requests) continue;
      for (const RoutedMessage& reply : server_.OnMessage("route", message)) {
        EXPECT_OK(client_.OnMessage(0, reply.message, now_));
      }
    }
    return keys;
  }

  std::string Settle() {
    std::string keys;
    for (int i = 0; i < 20; ++i) keys += Exchange();
    return keys;
  }

  Catalog catalog_;
  ClientCore client_;
  ServerCore server_;
  Time now_;
};

TEST_F(ClientCoreTest, CreditReturnsOnReceiptThoughNoRoundCloses) {
  Declare("a", 5);
  Push("a", 5);
  EXPECT_EQ(Exchange(), "aa");
  EXPECT_EQ(Exchange(), "aa");
  EXPECT_EQ(Exchange(), "a");
}

TEST_F(ClientCoreTest, PriorityReordersDifferentKeysOnly) {
  Declare("a", 1);
  Declare("b", 3);
  Declare("c", 1);
  Push("a", 1, 0);
  Push("b", 3, 1);
  // It must wait for the first push to "a", and then overtakes "c".
  Push("a", 1, 9);
  Push("c", 1, 0);
  EXPECT_EQ(Settle(), "bbbaac");
}

TEST_F(ClientCoreTest, RoundsBeyondTheWindowHoldUpNoOtherKey) {
  Declare("a", 1);
  Declare("b", 1);
  for (int i = 0; i < 6; ++i) Push("a", 1);
  Push("b", 1, -1);
  EXPECT_EQ(Settle(), "aaaab");
}

TEST_F(ClientCoreTest, APushWaitsForTheKeysEarlierPull) {
  Declare("a", 1);
  Floats out(kChunk);
  Push("a", 1);
  client_.Submit(Must(catalog_.Pull("a", out, {})));
  Push("a", 1);
  EXPECT_EQ(Settle(), "a");
}

TEST_F(ClientCoreTest, OnlyWhatWasLostIsSentAgain) {
  Declare("a", 1);
  Declare("b", 1);
  Push("a", 1);
  EXPECT_EQ(Exchange(), "a");
  Push("b", 1);
  EXPECT_EQ(Exchange(/*lose_requests=*/true), "b");
  std::string again;
  for (int second = 0; second < 100; ++second) {
    now_ += 1s;
    again += Exchange();
  }
  EXPECT_EQ(again, "b");
  EXPECT_EQ(client_.stats().retries, 1);
}

TEST_F(ClientCoreTest, AnHoursWaitEndsByNamingTheKeyAndTheRank) {
  Declare("b", 1);
  Push("b", 1);
  Settle();
  const Time start = now_;
  now_ += 59min;
  Settle();
  EXPECT_OK(client_.CheckWait(start, now_));
  EXPECT_ERROR(client_.CheckWait(start, start + 1h), "round 1 of key 'b' waits for worker 1");
}

TEST_F(ClientCoreTest, AWaitForASilentServerNamesIt) {
  Declare("b", 1);
  Push("b", 1);
  for (int minute = 0; minute < 60; ++minute, now_ += 1min) Exchange(/*lose_requests=*/true);
  EXPECT_ERROR(client_.CheckWait(Time(), now_),
               "server 0 at server:1 has not answered a push to key 'b'");
}

TEST_F(ClientCoreTest, ProgressElsewhereProlongsAWaitForAWorker) {
  Declare("b", 1);
  Push("b", 1);
  Settle();
  now_ += 5h;
  Settle();
  EXPECT_OK(client_.CheckWait(Time(), now_, {.any = now_ - 59min}));
  EXPECT_ERROR(client_.CheckWait(Time(), now_, {.any = now_ - 1h}), "waits for worker 1");
}

TEST_F(ClientCoreTest, OnlyTheWorkOfServersProlongsAWaitForASilentOne) {
  Declare("b", 1);
  Push("b", 1);
  for (int minute = 0; minute < 60; ++minute, now_ += 1min) Exchange(/*lose_requests=*/true);
  EXPECT_OK(client_.CheckWait(Time(), now_, {.any = now_, .servers = now_}));
  EXPECT_ERROR(client_.CheckWait(Time(), now_, {.any = now_}), "server 0 at server:1 has not");
  EXPECT_TRUE(client_.AwaitsSilentServer());
}

TEST_F(ClientCoreTest, APushAndAPullOfRowsLeaveAsTwoRequests) {
  client_.Submit(Must(catalog_.ClaimTable("t", {.dim = 1})));
  client_.Submit(Must(catalog_.Init("t", {})));
  Settle();
  client_.Submit(Must(catalog_.PushRows("t", std::nullopt, {})));
  client_.Submit(Must(catalog_.PullAllRows("t", proto::Pull::ROW_COUNT)));
  const std::vector<ClientCore::Outgoing> sent = client_.Flush(now_);
  ASSERT_EQ(sent.size(), 1);
  EXPECT_EQ(sent[0].message.header.requests().requests_size(), 2);
}

TEST(Stage, AProgramThatResumesIsReplaceableOnceItPassesABoundaryBetweenSteps) {
  StageTracker tracker(/*is_late=*/false);
  tracker.OnLoad();
  tracker.OnBoundary();
  EXPECT_EQ(tracker.stage(), proto::STAGE_SETTING_UP);
  tracker.OnPush();
  tracker.OnBoundary();
  EXPECT_EQ(tracker.stage(), proto::STAGE_NEEDS_CHECKPOINT);
  tracker.OnPush();
  EXPECT_EQ(tracker.stage(), proto::STAGE_REPLACEABLE);
  tracker.OnLoad();
  EXPECT_EQ(tracker.stage(), proto::STAGE_NEEDS_CHECKPOINT);
}

TEST(Messages, HoldFourWholeChunksThroughSharedMemoryAndOneOtherwise) {
  for (const bool shared : {false, true}) {
    const Assignment job = OneServerJob(0, 1, 4);
    Catalog catalog(proto::KeySpec::SYNC, {}, job);
    ClientCore client(job, 64 << 20, 1h);
    client.SetSharesMemory(0, shared);
    ServerCore server(job);
    Floats values(8 * kBatchBytes / sizeof(float));
    client.Submit(Must(catalog.ClaimKey("a", values, {})));
    client.Submit(Must(catalog.Init("a", values)));

    std::vector<size_t> frames_out;
    std::vector<size_t> frames_back;
    for (int turn = 0; turn < 5; ++turn) {
      if (turn == 4) client.Submit(Must(catalog.Pull("a", values, {})));
      for (const auto& [to, message] : client.Flush(Time())) {
        if (!message.frames.empty()) frames_out.push_back(message.frames.size());
        server.Accept({"route", message, shared}, Time());
        server.Work(Time());
        for (const RoutedMessage& reply : server.TakeReplies()) {
          if (!reply.message.frames.empty()) frames_back.push_back(reply.message.frames.size());
          EXPECT_OK(client.OnMessage(0, reply.message, Time()));
        }
      }
    }
    const std::vector<size_t> expected(shared ? 2 : 8, shared ? 4 : 1);
    EXPECT_EQ(frames_out, expected);
    EXPECT_EQ(frames_back, expected);
  }
}

}  // namespace
}  // namespace kvtrain
