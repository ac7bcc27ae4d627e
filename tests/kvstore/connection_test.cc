// Dialers and listeners of the data channel, with both ends in this process.
#include <array>
#include <functional>
#include <string_view>

#include "kvstore/transport/dialer.h"
#include "kvstore/transport/listener.h"
#include "kvstore/transport/socket_monitor.h"
#include "kvstore/transport/zmq_io.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

constexpr Channel::Purpose kForData = Channel::Purpose::kData;

Message Numbered(uint64_t number, const std::string& frame = "frame") {
  Message message;
  proto::Reply& reply = *message.header.mutable_replies()->add_replies();
  reply.set_sequence(number);
  reply.set_has_frame(true);
  message.frames.push_back(CopyOf(frame.data(), frame.size()));
  return message;
}

uint64_t NumberIn(const Message& message) { return message.header.replies().replies(0).sequence(); }

std::string_view ViewOf(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool Repeating(const std::function<bool()>& step) {
  for (const Time end = Clock::now() + 60s; Clock::now() < end; std::this_thread::sleep_for(1ms)) {
    if (step()) return true;
  }
  return false;
}

// Sends each message back, and returns the numbers that have come back to the dialer.
Ids Echo(Listener& listener, Dialer& dialer) {
  while (const auto received = listener.Receive())
    listener.Send(received->route, received->message);
  Ids numbers;
  while (const auto answer = dialer.Receive()) numbers.push_back(NumberIn(answer->value()));
  return numbers;
}

// As the protocol's probes do, it sends until there is an answer.
bool EchoesAtLast(Listener& listener, Dialer& dialer, uint64_t number) {
  return Repeating([&] {
    dialer.Send(Numbered(number));
    return std::ranges::count(Echo(listener, dialer), number) > 0;
  });
}

// A socket that has the password which goes ahead of TLS, and speaks no TLS.
zmq::socket_t PasswordOnly(Channel& channel) {
  zmq::socket_t socket(channel.context(), zmq::socket_type::dealer);
  socket.set(zmq::sockopt::linger, 0);
  if (channel.keys()) channel.keys()->SecureDialer(socket, 0);
  return socket;
}

// A dialer and a listener, and between them a relay through which the test sees every frame.
class EncryptedConnection : public testing::Test {
 protected:
  using Frames = std::vector<Bytes>;

  EncryptedConnection() { onward_.connect("tcp://" + listener_.address()); }

  // Returns what the dialer has sent.
  std::vector<Frames> Intercept() {
    std::vector<Frames> sent;
    while (const auto arrival = relay_->Receive(0)) {
      relay_->MarkAuthenticated(arrival->descriptor);
      route_ = arrival->route;
      sent.push_back(arrival->frames);
      heard_ += ViewOf(arrival->frames.back());
    }
    return sent;
  }

  void PassOn(const Frames& frames) {
    SendLabelled(onward_, Label::Read(frames[0]).value_or(Label()), std::span(frames).subspan(1));
  }

  void Deliver() {
    while (const auto received = listener_.Receive()) {
      delivered_.push_back(NumberIn(received->message));
      listener_.Send(received->route, received->message);
    }
    for (Frames frames; !(frames = ReceiveParts(onward_)).empty();) {
      const Label label = Label::Read(frames[0]).value_or(Label());
      resets_ += label.kind == Label::Kind::kReset ? 1 : 0;
      heard_ += ViewOf(frames.back());
      relay_->Send(route_, label, std::span(frames).subspan(1));
    }
    while (const auto answer = dialer_.Receive()) echoed_ = answer->value();
  }

  bool RoundTrip(const Message& message) {
    dialer_.Send(message);
    return Repeating([&] {
      for (const Frames& frames : Intercept()) PassOn(frames);
      Deliver();
      return !echoed_.frames.empty() && NumberIn(echoed_) == NumberIn(message);
    });
  }

  Frames SendAndIntercept(uint64_t number) {
    dialer_.Send(Numbered(number));
    std::vector<Frames> sent;
    EXPECT_TRUE(Repeating([&] { return !(sent = Intercept()).empty(); }));
    return sent.at(0);
  }

  // Until the listener has ended the session, and the dialer has begun the next.
  void AwaitNewHello() {
    const int resets_before = resets_;
    std::vector<Frames> sent;
    ASSERT_TRUE(Repeating([&] {
      Deliver();
      return !(sent = Intercept()).empty();
    }));
    EXPECT_GT(resets_, resets_before);
    for (const Frames& frames : sent) PassOn(frames);
  }

  Channel channel_{kForData, {"secret"}};
  Listener listener_ = Must(Listener::Open(channel_, {"127.0.0.1:0"}));
  std::unique_ptr<Router> relay_ = Must(Router::Open(channel_, {"127.0.0.1:0"}));
  zmq::socket_t onward_ = PasswordOnly(channel_);
  Dialer dialer_{channel_, relay_->address(), 0};
  Route route_;
  std::string heard_;
  Ids delivered_;
  Message echoed_;
  int resets_ = 0;
};

TEST_F(EncryptedConnection, ShowsNothingOfItsMessages) {
  std::string frame;
  while (frame.size() < 1'000'000) frame += "a gradient";
  ASSERT_TRUE(RoundTrip(Numbered(1, frame)));
  EXPECT_TRUE(ViewOf(echoed_.frames.at(0)) == frame);
  EXPECT_GT(heard_.size(), 2 * frame.size());
  EXPECT_EQ(heard_.find("a gradient"), std::string::npos);
  EXPECT_EQ(resets_, 0);
}

TEST_F(EncryptedConnection, GoesOnInANewSessionAfterAMessageIsRepeatedReorderedOrAltered) {
  ASSERT_TRUE(RoundTrip(Numbered(1)));
  const Frames repeated = SendAndIntercept(2);
  PassOn(repeated);
  PassOn(repeated);
  AwaitNewHello();

  ASSERT_TRUE(RoundTrip(Numbered(3)));
  const Frames first = SendAndIntercept(4);
  PassOn(SendAndIntercept(5));
  PassOn(first);
  AwaitNewHello();

  ASSERT_TRUE(RoundTrip(Numbered(6)));
  const Frames altered = SendAndIntercept(7);
  const_cast<std::byte*>(altered[1].data())[10] ^= std::byte{1};
  PassOn(altered);
  AwaitNewHello();

  ASSERT_TRUE(RoundTrip(Numbered(8)));
  EXPECT_THAT(delivered_, ElementsAre(1, 2, 3, 6, 8));
}

TEST_F(EncryptedConnection, TakesNoMessageInTheClearAtEitherEnd) {
  ASSERT_TRUE(RoundTrip(Numbered(1)));
  const Label clear{.session = 1};
  relay_->Send(route_, clear, Pack(Numbered(2), 100));
  std::vector<Frames> hello;
  ASSERT_TRUE(Repeating([&] {
    EXPECT_FALSE(dialer_.Receive());
    return !(hello = Intercept()).empty();
  }));
  SendLabelled(onward_, clear, Pack(Numbered(3), 100));
  PassOn(hello.front());
  ASSERT_TRUE(RoundTrip(Numbered(4)));
  EXPECT_THAT(delivered_, ElementsAre(1, 4));
}

TEST(Connection, IsEncryptedAnewForAListenerThatHasRestarted) {
  std::optional<Channel> server(std::in_place, kForData, Credentials{"secret"});
  std::optional<Listener> listener(Must(Listener::Open(server.value(), {"127.0.0.1:0"})));
  const std::string address = listener.value().address();
  Channel worker(kForData, {"secret"});
  Dialer dialer(worker, address, 0);
  for (uint64_t life = 1; life <= 3; ++life) {
    ASSERT_TRUE(EchoesAtLast(listener.value(), dialer, life));
    listener.reset();
    listener.emplace(
        Must(Listener::Open(server.emplace(kForData, Credentials{"secret"}), {address})));
  }
}

TEST(Connection, WithoutTheSecretIsClosedBeforeItsFirstFrameOrSoonAfter) {
  Channel server(kForData, {"secret"});
  Listener listener = Must(Listener::Open(server, {"127.0.0.1:0"}));
  // The last stands for one who has overheard the password.
  for (const std::string secret : {"", "other", "secret"}) {
    Channel channel(kForData, {secret});
    zmq::socket_t socket = PasswordOnly(channel);
    SocketMonitor monitor(channel.context(), socket,
                          ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED);
    socket.connect("tcp://" + listener.address());
    const std::vector<Bytes> pieces = Pack(Numbered(1, std::string(100'000, 'x')), 0);
    SendLabelled(socket, {}, pieces);
    bool got_in = false;
    EXPECT_TRUE(Repeating([&] {
      EXPECT_FALSE(listener.Receive());
      const std::optional<SocketMonitor::Event> event = monitor.Next();
      got_in |= event && event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
      return event && event->kind == ZMQ_EVENT_DISCONNECTED;
    }));
    EXPECT_EQ(got_in, secret == "secret");
  }
}

TEST(Connection, ReachesOnlyItsOwnQueueOverEveryTransport) {
  const std::array<std::pair<Credentials, std::string>, 5> transports = {{
      {{}, "inproc://server"},
      {{}, "127.0.0.1:0"},
      {{"secret"}, "127.0.0.1:0"},
      {{"secret", /*same_host=*/true}, "127.0.0.1:0"},
      {{"secret", /*same_host=*/true, /*shares_memory=*/true}, "127.0.0.1:0"},
  }};
  constexpr size_t kQueues = 3;
  for (const auto& [credentials, address] : transports) {
    Channel channel(kForData, credentials);
    Listener first = Must(Listener::Open(channel, {address}));
    std::vector<Dialer> dialers;
    for (size_t queue = 0; queue < kQueues; ++queue) {
      dialers.emplace_back(channel, first.address(), 0, queue).Send(Numbered(queue));
      EXPECT_EQ(dialers.back().shares_memory(), credentials.shares_memory);
    }
    std::vector<Listener> others = first.OpenOtherQueues(kQueues);
    InParallel(kQueues, [&](int queue) {
      Listener& listener = queue == 0 ? first : others[queue - 1];
      Ids echoed;
      for (const Time end = Clock::now() + 60s; echoed.empty() && Clock::now() < end;) {
        std::array items = {listener.PollItem(), listener.SharedPollItem(),
                            dialers[queue].PollItem()};
        Poll(items, end);
        echoed = Echo(listener, dialers[queue]);
      }
      EXPECT_THAT(echoed, ElementsAre(queue));
    });
  }
}

}  // namespace
}  // namespace kvtrain
