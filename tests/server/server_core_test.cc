#include "server/server_core.h"

#include <functional>

#include "tests/support/checks.h"
#include "tests/support/cores.h"

namespace kvtrain {
namespace {

// One worker and one partition, with the key "w" of two floats, both 1, under SGD with a rate of 1.
class ServerCoreTest : public testing::Test {
 protected:
  ServerCoreTest() {
    Message init = Next(proto::Request::INIT, Floats{1, 1});
    RequestOf(init).mutable_spec()->add_shape(2);
    RequestOf(init).mutable_spec()->set_chunk_values(256);
    EXPECT_OK(Send(init));
  }

  static proto::Request& RequestOf(Message& message) {
    return *message.header.mutable_requests()->mutable_requests(0);
  }

  Message Next(proto::Request::Action action, const Floats& frame) {
    Message message;
    proto::RequestBatch& batch = *message.header.mutable_requests();
    batch.set_incarnation(incarnation_);
    batch.set_epoch(1);
    proto::Request& request = *batch.add_requests();
    request.set_action(action);
    request.set_key("w");
    proto::Part& part = *request.add_parts();
    part.set_sequence(++sequence_);
    part.set_has_frame(!frame.empty());
    if (!frame.empty()) message.frames.push_back(Misaligned(frame.data(), 4 * frame.size()));
    return message;
  }

  Message Push(uint64_t round, const Floats& gradient = {1, 1}) {
    Message message = Next(proto::Request::EXCHANGE, gradient);
    RequestOf(message).set_round(round);
    ToProto(PushSpec{.has_gradient = true, .optimizer = optim::SGD{.lr = 1}},
            *RequestOf(message).mutable_push());
    return message;
  }

  absl::Status Send(const Message& message) {
    const std::vector<RoutedMessage> replies = core_.OnMessage("route", message);
    if (replies.empty()) return absl::UnknownError("no reply");
    const proto::Header& header = replies[0].message.header;
    if (header.has_refusal()) return FromProto(header.refusal());
    const proto::Reply& reply = header.replies().replies(0);
    return reply.has_error() ? FromProto(reply.error()) : absl::OkStatus();
  }

  float Value() {
    Message pull = Next(proto::Request::EXCHANGE, {});
    RequestOf(pull).mutable_pull();
    return LoadAt<float>(core_.OnMessage("route", pull).at(0).message.frames.at(0).data());
  }

  ServerCore core_{OneServerJob(0, 1, 1)};
  uint64_t incarnation_ = 100;
  uint64_t sequence_ = 0;
};

TEST_F(ServerCoreTest, ARepeatIsAnsweredButNotApplied) {
  const Message push = Push(1);
  EXPECT_OK(Send(push));
  EXPECT_OK(Send(push));
  EXPECT_EQ(Value(), 0);
}

TEST_F(ServerCoreTest, AnEarlyPartIsDroppedUntilItsTurn) {
  const Message first = Push(1);
  const Message second = Push(2);
  EXPECT_ERROR(Send(second), "no reply");
  EXPECT_OK(Send(first));
  EXPECT_OK(Send(second));
  EXPECT_EQ(Value(), -1);
}

TEST_F(ServerCoreTest, ABadRequestGetsTheSameErrorEachTimeAndChangesNothing) {
  using Spoil = std::function<void(proto::Request&)>;
  const std::vector<std::pair<std::string, Spoil>> cases = {
      {"unknown key 'x'", [](auto& r) { r.set_key("x"); }},
      {"unknown key", [](auto& r) { r.mutable_parts(0)->set_chunk(1); }},
      {"pushed to round 7, but its next is 1", [](auto& r) { r.set_round(7); }},
      {"counts 3 joins", [](auto& r) { r.set_generation(3); }},
      {"unknown action", [](auto& r) { r.set_action(static_cast<proto::Request::Action>(99)); }},
      {"a weight must be", [](auto& r) { r.mutable_push()->set_weight(NAN); }},
      {"unknown optimizer", [](auto& r) { r.mutable_push()->mutable_optimizer()->set_kind(99); }},
      {"settings", [](auto& r) { r.mutable_push()->mutable_optimizer()->add_settings(1); }},
      {"cannot travel", [](auto& r) { r.mutable_push()->set_encoding(proto::ENCODING_FLOAT64); }},
      {"thresholds", [](auto& r) { r.mutable_push()->set_encoding(proto::ENCODING_TWO_BIT); }},
      {"cannot be 8 bytes",
       [](auto& r) { r.mutable_push()->set_encoding(proto::ENCODING_FLOAT16); }},
      {"has no rows", [](auto& r) { r.mutable_pull()->set_subject(proto::Pull::ALL_ROWS); }},
  };
  for (const auto& [error, spoil] : cases) {
    Message push = Push(1);
    spoil(RequestOf(push));
    EXPECT_ERROR(Send(push), error);
    EXPECT_ERROR(Send(push), error);
  }
  EXPECT_EQ(Value(), 1);
  EXPECT_OK(Send(Push(1)));
  EXPECT_EQ(Value(), 0);
}

TEST_F(ServerCoreTest, StrangersAndMisdirectedMessagesAreRefused) {
  const Message good = Push(1);
  Message bad = good;
  bad.header.mutable_requests()->set_incarnation(5);
  EXPECT_ERROR(Send(bad), "not a worker of this job");
  // The server may be the one that is behind.
  bad.header.mutable_requests()->set_epoch(2);
  EXPECT_ERROR(Send(bad), "no reply");
  bad = good;
  RequestOf(bad).mutable_parts(0)->set_partition(1);
  EXPECT_ERROR(Send(bad), "does not hold partition 1");
  EXPECT_ERROR(Send(Message()), "this is a server");
  EXPECT_OK(Send(good));
}

TEST_F(ServerCoreTest, AReplacedWorkersMessagesAreRefusedAndItsSuccessorMustEnterFirst) {
  const Message old = Push(1);
  proto::Membership next = core_.assignment().membership;
  next.set_epoch(2);
  next.set_worker_incarnations(0, 200);
  core_.OnMembership(next, {});
  EXPECT_ERROR(Send(old), "not a worker of this job");

  sequence_ = 0;
  incarnation_ = 200;
  EXPECT_ERROR(Send(Push(1)), "worker 0 has not entered the job");
  Message replace = Next(proto::Request::REPLACE, Floats{7, 7});
  RequestOf(replace).mutable_spec()->add_shape(2);
  RequestOf(replace).mutable_spec()->set_chunk_values(256);
  EXPECT_OK(Send(replace));
  EXPECT_EQ(Value(), 1);
  EXPECT_OK(Send(Next(proto::Request::REQUEST_ADMISSION, {})));
  EXPECT_OK(Send(Push(1)));
  EXPECT_EQ(Value(), 0);
}

}  // namespace
}  // namespace kvtrain
