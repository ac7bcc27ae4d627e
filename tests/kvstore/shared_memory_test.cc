// Messages between the processes of one host, with both ends in this one.
#include <sys/resource.h>

#include <array>
#include <cstring>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "kernels/portable.h"
#include "kvstore/transport/dialer.h"
#include "kvstore/transport/listener.h"
#include "kvstore/transport/shm/envelope.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

constexpr size_t kFrameBytes = 100'000;

Message Carrying(uint64_t number, Bytes frame) {
  Message message;
  proto::Reply& reply = *message.header.mutable_replies()->add_replies();
  reply.set_sequence(number);
  reply.set_has_frame(true);
  message.frames.push_back(std::move(frame));
  return message;
}

uint64_t NumberOf(const Message& message) { return message.header.replies().replies(0).sequence(); }

Bytes FrameOf(char filling, Arena* arena, size_t size = kFrameBytes) {
  Buffer buffer;
  std::memset(buffer.Prepare(size, arena), filling, size);
  return buffer.Slice(0, size);
}

bool IsAll(const Bytes& frame, char filling) {
  return frame.size() == kFrameBytes &&
         std::count(frame.data(), frame.data() + kFrameBytes, std::byte(filling)) == kFrameBytes;
}

class SharedMemoryTest : public testing::Test {
 protected:
  static Credentials With(const std::string& secret) { return {secret, true, true}; }

  // Lets both ends work, as their owners would, until the listener has a message.
  std::optional<RoutedMessage> Arrival(Dialer& dialer, Duration patience = 30s) {
    for (const Time end = Clock::now() + patience; Clock::now() < end;) {
      if (auto message = listener_.Receive()) return message;
      std::array items = {listener_.PollItem(), listener_.SharedPollItem(), dialer.PollItem()};
      Poll(items, end);
      if (items[2].revents != 0) dialer.Receive();
    }
    return std::nullopt;
  }

  Channel server_{Channel::Purpose::kData, With("secret")};
  Channel worker_{Channel::Purpose::kData, With("secret")};
  Listener listener_ = Must(Listener::Open(server_, {"127.0.0.1:0"}));
  Dialer dialer_{worker_, listener_.address(), 0};
};

TEST_F(SharedMemoryTest, AFrameInTheArenaIsNotCopied) {
  const Bytes frame = FrameOf('a', worker_.arena());
  dialer_.Send(Carrying(1, frame));
  const RoutedMessage arrived = Arrival(dialer_).value_or(RoutedMessage());
  EXPECT_TRUE(arrived.through_shared_memory);
  ASSERT_EQ(arrived.message.frames.size(), 1);
  std::memset(const_cast<std::byte*>(frame.data()), 'b', kFrameBytes);
  EXPECT_TRUE(IsAll(arrived.message.frames[0], 'b'));
}

TEST_F(SharedMemoryTest, ASlotIsReusedOnlyOnceItsReaderIsDone) {
  Buffer buffer;
  std::byte* const slot = buffer.Prepare(kFrameBytes, worker_.arena());
  std::memset(slot, 'a', kFrameBytes);
  dialer_.Send(Carrying(1, buffer.Slice(0, kFrameBytes)));
  buffer = {};
  Bytes held = Arrival(dialer_).value_or(RoutedMessage()).message.frames.at(0);
  for (int i = 0; i < 100; ++i) {
    dialer_.Send(Carrying(2, FrameOf('b', worker_.arena())));
    ASSERT_TRUE(Arrival(dialer_));
  }
  EXPECT_TRUE(IsAll(held, 'a'));

  held = {};
  dialer_.Receive();
  std::vector<Bytes> frames(4);
  for (Bytes& frame : frames) frame = FrameOf('c', worker_.arena());
  EXPECT_TRUE(std::ranges::any_of(frames, [&](const Bytes& each) { return each.data() == slot; }));
}

TEST_F(SharedMemoryTest, AFrameOutlastsItsWritersConnection) {
  dialer_.Send(Carrying(1, FrameOf('a', worker_.arena())));
  const Bytes held = Arrival(dialer_).value_or(RoutedMessage()).message.frames.at(0);
  dialer_ = Dialer(worker_, listener_.address(), 0);
  for (int i = 0; i < 10; ++i) {
    dialer_.Send(Carrying(2, FrameOf('b', worker_.arena())));
    ASSERT_TRUE(Arrival(dialer_));
  }
  EXPECT_TRUE(IsAll(held, 'a'));
}

TEST_F(SharedMemoryTest, MoreMessagesThanTheSocketHoldsArriveInOrderBothWays) {
  constexpr uint64_t kMessages = 5000;
  for (uint64_t i = 0; i < kMessages; ++i) dialer_.Send(Carrying(i, FrameOf('a', nullptr, 10)));
  Route route;
  for (uint64_t i = 0; i < kMessages; ++i) {
    const RoutedMessage arrived = Arrival(dialer_).value_or(RoutedMessage{"", Carrying(-1, {})});
    ASSERT_EQ(NumberOf(arrived.message), i);
    route = arrived.route;
  }
  for (uint64_t i = 0; i < kMessages; ++i)
    listener_.Send(route, Carrying(i, FrameOf('a', nullptr, 10)));
  const Time end = Clock::now() + 30s;
  for (uint64_t i = 0; i < kMessages;) {
    std::array items = {listener_.SharedPollItem(), dialer_.PollItem()};
    Poll(items, end);
    ASSERT_LT(Clock::now(), end);
    if (IsReadable(items[0])) listener_.Receive();
    if (const auto answer = dialer_.Receive()) {
      ASSERT_EQ(NumberOf(answer->value()), i++);
    }
  }
  EXPECT_TRUE(dialer_.shares_memory());
}

TEST_F(SharedMemoryTest, AnotherJobsSecretOpensNothing) {
  for (const char* secret : {"other", ""}) {
    Channel channel(Channel::Purpose::kData, With(secret));
    Dialer stranger(channel, listener_.address(), 0);
    ASSERT_TRUE(stranger.shares_memory());
    stranger.Send(Carrying(1, FrameOf('a', nullptr)));
    EXPECT_FALSE(Arrival(stranger, 200ms));
    EXPECT_FALSE(stranger.shares_memory());
  }
}

TEST_F(SharedMemoryTest, ASideThatHasNoMemoryMovesBothToTcp) {
  dialer_.Send(Carrying(1, FrameOf('a', nullptr)));
  const Route route = Arrival(dialer_).value_or(RoutedMessage()).route;
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  {
    const rlimit tight{1 << 20, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    const absl::Cleanup restore = [&] { setrlimit(RLIMIT_FSIZE, &before); };
    listener_.Send(route, Carrying(2, FrameOf('b', server_.arena())));
  }
  EXPECT_FALSE(dialer_.Receive());
  EXPECT_FALSE(dialer_.shares_memory());
  dialer_.Send(Carrying(3, FrameOf('c', worker_.arena())));
  const RoutedMessage arrived = Arrival(dialer_).value_or(RoutedMessage());
  EXPECT_FALSE(arrived.through_shared_memory);
  EXPECT_TRUE(IsAll(arrived.message.frames.at(0), 'c'));
}

TEST(Envelope, IsRefusedIfItPointsOutsideTheSegments) {
  // The mark and the number of parts; then a part's segment, offset and size.
  using Words = std::array<uint64_t, 5>;
  const auto parts = [](Words words, Arena::Location place = {}) {
    const std::span<std::byte> segment = std::as_writable_bytes(std::span(words));
    return BorrowParts(place, {&segment, 1}, nullptr).size();
  };
  EXPECT_EQ(parts({0, 1, 0, 8, 32}), 1);
  for (const Words& words : {Words{0, 1, 0, 8, 33}, Words{0, 1, 1, 0, 1}, Words{0, 2, 0, 0, 1},
                             Words{0, 1, 0, UINT64_MAX, 2}, Words{0, uint64_t{1} << 61, 0, 0, 0}}) {
    EXPECT_EQ(parts(words), 0);
  }
  for (const Arena::Location place : {Arena::Location{1, 0}, {0, 1}, {0, 32}}) {
    EXPECT_EQ(parts({0, 1, 0, 8, 32}, place), 0);
  }
}

TEST(Arena, GivesBackPagesBeyondItsShare) {
  constexpr size_t kBytes = 300 << 20;
  const auto arena = std::make_shared<Arena>();
  std::byte* const large = arena->Allocate(kBytes).get();
  large[0] = std::byte{1};
  const auto small = arena->Allocate(1);
  EXPECT_EQ(arena->Allocate(kBytes).get(), large);
  EXPECT_EQ(large[0], std::byte{0});
}

TEST(SharedMemoryJob, SumsDenseKeysAndRowsExactly) {
  static constexpr size_t kValues = 300'001;
  RunJob({.workers = 3, .transport = EmbeddedCluster::Transport::kSharedMemory}, [](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
    Floats values(kValues);
    ASSERT_OK(kv.init("w", values));
    Table table = Must(kv.table("t", {.dim = 1, .init = TableOptions::Init::kZeros}));
    std::vector<uint64_t> ids(1000);
    std::iota(ids.begin(), ids.end(), 0);
    Floats rows(ids.size());
    for (int round = 1, total = 0; round <= 20; ++round) {
      const auto own = -static_cast<float>(round + kv.rank());
      total += 3 * round + 3;
      ASSERT_OK(table.push(ids, Floats(ids.size(), own)));
      ASSERT_OK(kv.pushpull("w", Floats(kValues, own), values));
      ASSERT_OK(table.pull(ids, rows));
      ASSERT_EQ(std::ranges::count(values, total), kValues);
      ASSERT_EQ(std::ranges::count(rows, total), rows.size());
    }
  });
}

}  // namespace
}  // namespace kvtrain
