#include "tools/http/http_server.h"

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <future>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "kvstore/transport/shm/packet_socket.h"
#include "tests/support/cutting_proxy.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

using testing::EndsWith;
using testing::StartsWith;

// Echoes bodies. The body "hold" keeps its thread until Release, and "large" gets 32 MiB.
class EchoHandler final : public HttpHandler {
 public:
  std::optional<HttpResponse> AnswerHeader(const HttpRequest& request) override {
    if (request.method == "POST") return std::nullopt;
    return HttpResponse{.body = "here"};
  }

  void Answer(std::span<HttpExchange* const> batch) override {
    largest_batch = std::max(largest_batch.load(), batch.size());
    for (HttpExchange* each : batch) {
      const std::string& body = each->request.body;
      if (body == "throw") throw std::runtime_error("thrown");
      if (body == "hold") {
        is_holding_.set_value();
        is_released_.get_future().wait();
      }
      each->response.body = body == "large" ? std::string(32 << 20, 'x') : body;
    }
  }

  void AwaitHolding() { holding_.wait(); }
  void Release() { is_released_.set_value(); }

  std::atomic<size_t> largest_batch = 0;

 private:
  std::promise<void> is_holding_;
  std::future<void> holding_ = is_holding_.get_future();
  std::promise<void> is_released_;
};

class HttpClient {
 public:
  explicit HttpClient(const HttpServer& server)
      : socket_(ConnectToLoopback(server.address().port)) {}

  void Send(const std::string& bytes) const {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  // `length` is what the header says.
  void Post(const std::string& body, size_t length = 0) const {
    Send(absl::StrCat("POST / HTTP/1.1\r\nContent-Length: ", std::max(length, body.size()),
                      "\r\n\r\n", body));
  }

  // What arrives until it ends with `end`, or until the server hangs up.
  std::string ReadUntil(const std::string& end) const {
    std::string text;
    std::array<char, 1 << 16> bytes{};
    while (!text.ends_with(end)) {
      const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), 0);
      if (count <= 0) break;
      text.append(bytes.data(), count);
    }
    return text;
  }
  std::string ReadAll() const { return ReadUntil("what never comes"); }
  void AwaitResponse() const {
    char byte = 0;
    recv(socket_.get(), &byte, 1, MSG_PEEK);
  }

  // Once two answers have come, the server has read whole any small request sent before them.
  void RoundTrips() const {
    for (int i = 0; i < 2; ++i) {
      Send("GET / HTTP/1.1\r\n\r\n");
      ASSERT_THAT(ReadUntil("here"), StartsWith("HTTP/1.1 200"));
    }
  }

 private:
  Descriptor socket_;
};

class Http : public testing::Test {
 protected:
  HttpServer& Start() {
    server_ = Must(HttpServer::Start({"127.0.0.1", 0}, options_, handler_));
    return *server_;
  }

  HttpServer::Options options_{.max_body_bytes = 1 << 20,
                               .client_timeout = 600s,
                               .keeps_alive = true,
                               .queue = {.threads = 1, .max_requests = 8, .max_wait = 600s}};
  EchoHandler handler_;
  std::unique_ptr<HttpServer> server_;
};

TEST_F(Http, OneConnectionCarriesRequestsOfEveryForm) {
  const HttpClient client(Start());
  client.Send(
      "POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\none"
      "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n");
  EXPECT_THAT(client.ReadUntil("two"), HasSubstr("\r\n\r\noneHTTP/1.1 200"));
  client.Send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n");
  EXPECT_EQ(client.ReadUntil("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.Send("three");
  EXPECT_THAT(client.ReadUntil("three"), StartsWith("HTTP/1.1 200"));
  client.Post("throw");
  EXPECT_THAT(client.ReadUntil("}"), StartsWith("HTTP/1.1 500"));
  client.Send("HEAD / HTTP/1.0\r\n\r\n");
  EXPECT_THAT(client.ReadAll(), EndsWith("Content-Length: 4\r\nConnection: close\r\n\r\n"));
}

TEST_F(Http, WhatIsTooLargeOrMalformedIsRefusedAtOnce) {
  Start();
  const std::string post = "POST / HTTP/1.1\r\n";
  for (const auto& [request, status] : std::vector<std::pair<std::string, int>>{
           {post + "Content-Length: 1048577\r\n\r\n", 413},
           {post + "Transfer-Encoding: chunked\r\n\r\n100001\r\n", 413},
           {post + "A: " + std::string(17 << 10, 'b'), 431},
           {post + "Content-Length: -1\r\n\r\n", 400},
           {post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
           {"\x16\x03\x01 is how TLS starts\r\n\r\n", 400}}) {
    const HttpClient client(*server_);
    client.Send(request);
    EXPECT_THAT(client.ReadAll(), StartsWith(absl::StrCat("HTTP/1.1 ", status)));
  }
}

TEST_F(Http, AFullQueueGives503AndWhatWaitsIsOneBatch) {
  const HttpClient first(Start());
  first.Post("hold");
  handler_.AwaitHolding();
  const HttpClient probe(*server_);
  std::vector<HttpClient> queued;
  for (int i = 0; i < 8; ++i) {
    queued.emplace_back(*server_).RoundTrips();
    queued.back().Post(absl::StrCat("body ", i));
  }
  probe.RoundTrips();
  probe.Post("one more");
  EXPECT_THAT(probe.ReadUntil("}"), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("Retry-After")));
  handler_.Release();
  for (int i = 0; i < 8; ++i)
    EXPECT_THAT(queued[i].ReadUntil(absl::StrCat("body ", i)), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(handler_.largest_batch, 8);
}

TEST_F(Http, ALongWaitGives503) {
  options_.queue.max_wait = 1s;
  const HttpClient first(Start());
  first.Post("hold");
  handler_.AwaitHolding();
  const HttpClient waiting(*server_);
  const HttpClient late(*server_);
  waiting.Post("a");
  late.RoundTrips();
  std::this_thread::sleep_for(1100ms);
  late.Post("b");
  EXPECT_THAT(late.ReadUntil("}"), StartsWith("HTTP/1.1 503"));
  handler_.Release();
  EXPECT_THAT(waiting.ReadUntil("}"), StartsWith("HTTP/1.1 503"));
}

TEST_F(Http, SlowClientsMakeRoomButOneThatWaitsForItsAnswerStays) {
  const HttpClient first(Start());
  first.Post("hold");
  handler_.AwaitHolding();
  std::vector<HttpClient> slow;
  for (int i = 0; i < 100; ++i) slow.emplace_back(*server_).Post("half", 8);
  HttpClient(*server_).RoundTrips();
  EXPECT_EQ(slow.front().ReadAll(), "");
  handler_.Release();
  EXPECT_THAT(first.ReadUntil("hold"), StartsWith("HTTP/1.1 200"));
}

TEST_F(Http, AClientThatDoesNotReadLosesItsMemoryToOthers) {
  options_.max_held_bytes = 40 << 20;
  const HttpClient stalled(Start());
  stalled.Post("large");
  stalled.AwaitResponse();
  std::this_thread::sleep_for(1100ms);
  const HttpClient other(*server_);
  other.Post("large");
  EXPECT_THAT(other.ReadUntil("x"), StartsWith("HTTP/1.1 200"));
  EXPECT_LT(stalled.ReadAll().size(), 32 << 20);
}

TEST_F(Http, BodiesBeyondItsMemoryGet503) {
  options_.max_held_bytes = 100 << 10;
  const HttpClient client(Start());
  client.Post(std::string(200 << 10, 'x'));
  EXPECT_THAT(client.ReadAll(), StartsWith("HTTP/1.1 503"));
  const HttpClient next(*server_);
  next.Post(std::string(90 << 10, 'x') + "end");
  EXPECT_THAT(next.ReadUntil("end"), StartsWith("HTTP/1.1 200"));
}

TEST_F(Http, AClientHasOnlySoLong) {
  options_.client_timeout = 100ms;
  const HttpClient idle(Start());
  const HttpClient slow(*server_);
  slow.Post("half", 8);
  EXPECT_EQ(idle.ReadAll(), "");
  EXPECT_EQ(slow.ReadAll(), "");
}

TEST_F(Http, ADrainAnswersWhatHasBegun) {
  const HttpClient busy(Start());
  const HttpClient idle(*server_);
  idle.RoundTrips();
  busy.Post("hold");
  handler_.AwaitHolding();
  const std::jthread draining([&] { server_->Drain(600s); });
  EXPECT_EQ(idle.ReadAll(), "");
  handler_.Release();
  EXPECT_THAT(busy.ReadAll(), EndsWith("Connection: close\r\n\r\nhold"));
}

}  // namespace
}  // namespace kvtrain
