#include "tools/http/http_server.h"

#include <array>
#include <list>
#include <optional>
#include <utility>

// Boost 1.74 needs <utility> before it.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>

#include "kvstore/base/status.h"
#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;

using ErrorCode = boost::system::error_code;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;

// Bodies up to this size are bounded by the number of connections alone.
constexpr size_t kSmallBodyBytes = 16 << 10;
constexpr size_t kMaxReadBytes = 64 << 10;
// A client that has taken this long may lose its connection for want of memory, or to a drain.
constexpr Duration kClientGrace = std::chrono::seconds(1);
constexpr Duration kSweepInterval = std::chrono::milliseconds(250);

template <typename View>
absl::string_view TextOf(View view) {
  return {view.data(), view.size()};
}

}  // namespace

// It always has exactly one operation under way, on its socket or in the queue. It ends itself when
// that fails.
class HttpServer::Connection : public HttpExchange {
 public:
  Connection(Loop& loop, Socket socket) : loop_(loop), socket_(std::move(socket)) {}

  void ReadHeader();
  void Respond();
  // Makes the operation on the socket fail.
  void Close();

  // Whether closing it would cut neither a request nor a response short.
  bool IsIdle() const { return !is_answering_ && buffer_.size() == 0 && !parser_->got_some(); }

  // These are the loop's.
  std::list<Connection>::iterator place;
  bool is_waiting = false;
  Time waiting_since;
  size_t held_bytes = 0;

 private:
  // Makes a completion handler, which calls `next` unless the connection is at its end.
  auto Then(void (Connection::*next)()) {
    return [this, next](const ErrorCode& error, size_t /*bytes*/) {
      if (error || !socket_.is_open()) return OnFailure(error);
      (this->*next)();
    };
  }

  void CopyHeader();
  void OnHeader();
  void ReadBody();
  void OnResponseSent();
  void DiscardInput();
  void OnFailure(const ErrorCode& error);
  void Refuse(int status, absl::string_view message);

  Loop& loop_;
  Socket socket_;
  boost::beast::flat_buffer buffer_{kMaxReadBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  std::string response_header_;
  bool is_answering_ = false;
  bool stays_open_ = false;
  size_t discarded_bytes_ = 0;
};

// All of it runs on the server's thread, but for the constructor, Listen and BeginDrain.
class HttpServer::Loop {
 public:
  Loop(const Options& options, HttpHandler& handler)
      : options_(options),
        handler_(handler),
        queue_(options.queue, handler, [this](RequestQueue::Batch batch) {
          asio::post(io_, [batch = std::move(batch)] {
            for (HttpExchange* each : batch) static_cast<Connection*>(each)->Respond();
          });
        }) {}

  absl::StatusOr<int> Listen(const std::string& numeric_host, int port) try {
    const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(numeric_host), port);
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(asio::socket_base::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    acceptor_.non_blocking(true);
    return acceptor_.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    return Invalid(error.code().message());
  }

  // Returns once a drain has ended.
  void Run() {
    Sweep();
    io_.run();
  }

  void BeginDrain(Duration patience) {
    asio::post(io_, [this, patience] {
      drain_start_ = Clock::now();
      drain_end_ = drain_start_ + patience;
      if (patience > Duration::zero()) AcceptWaiting();
      acceptor_.close();
      timer_.cancel();
    });
  }

  const Options& options() const { return options_; }
  HttpHandler& handler() const { return handler_; }
  bool is_draining() const { return drain_start_ != kNever; }

  // Says whether the connection waits for its client from now on, or for the server.
  void SetWaiting(Connection& connection, bool is_waiting) {
    std::list<Connection>& from = ListOf(connection);
    connection.is_waiting = is_waiting;
    connection.waiting_since = Clock::now();
    ListOf(connection).splice(ListOf(connection).end(), from, connection.place);
  }

  // Notes that the connection has a body of this size. False if that is more than there is room
  // for.
  bool Hold(Connection& connection, size_t bytes) {
    held_bytes_ -= connection.held_bytes;
    held_bytes_ += connection.held_bytes = bytes > kSmallBodyBytes ? bytes : 0;
    if (connection.held_bytes == 0) return true;
    const Time slow = Clock::now() - kClientGrace;
    for (auto next = waiting_.begin(); held_bytes_ > options_.max_held_bytes;) {
      if (next == waiting_.end() || next->waiting_since > slow) return false;
      Connection& other = *next++;
      if (other.held_bytes > 0 && &other != &connection) other.Close();
    }
    return true;
  }

  void Enqueue(Connection& connection) {
    if (!queue_.Offer(connection)) return connection.Respond();
    SetWaiting(connection, false);
    if (std::exchange(will_wake_queue_, true)) return;
    asio::post(io_, [this] {
      will_wake_queue_ = false;
      queue_.Wake();
    });
  }

  void OnClosed(Connection& connection) {
    --open_connections_;
    Hold(connection, 0);
    SetWaiting(connection, false);
  }

  void Remove(Connection& connection) {
    connection.Close();
    ListOf(connection).erase(connection.place);
    if (IsDrained()) timer_.cancel();
  }

 private:
  std::list<Connection>& ListOf(const Connection& connection) {
    return connection.is_waiting ? waiting_ : others_;
  }
  bool IsDrained() const { return is_draining() && waiting_.empty() && others_.empty(); }

  void Admit(Socket socket) {
    if (open_connections_ >= options_.max_connections && !waiting_.empty())
      waiting_.front().Close();
    ErrorCode ignored;
    socket.set_option(asio::ip::tcp::no_delay(true), ignored);
    ++open_connections_;
    Connection& connection = others_.emplace_back(*this, std::move(socket));
    connection.place = std::prev(others_.end());
    connection.ReadHeader();
  }

  // After an error, such as a lack of descriptors, the next sweep accepts again.
  void Accept() {
    is_accepting_ = true;
    acceptor_.async_accept(io_.get_executor(), [this](const ErrorCode& error, Socket socket) {
      is_accepting_ = false;
      if (error) return;
      Admit(std::move(socket));
      if (!is_draining()) Accept();
    });
  }

  // The kernel has accepted these, so their clients would see a reset rather than a refusal.
  void AcceptWaiting() {
    for (ErrorCode error; open_connections_ < options_.max_connections;) {
      Socket socket = acceptor_.accept(io_.get_executor(), error);
      if (error) return;
      Admit(std::move(socket));
    }
  }

  void Sweep() {
    if (!is_accepting_ && !is_draining()) Accept();
    const Time now = Clock::now();
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      Connection& connection = *next++;
      const bool is_late = now - connection.waiting_since > options_.client_timeout;
      if (!is_late && !is_draining()) break;
      if (is_late || now >= drain_end_ ||
          (now - drain_start_ > kClientGrace && connection.IsIdle())) {
        connection.Close();
      }
    }
    if (IsDrained()) return;
    timer_.expires_after(kSweepInterval);
    timer_.async_wait([this](const ErrorCode& /*cancelled*/) { Sweep(); });
  }

  const Options options_;
  HttpHandler& handler_;
  asio::io_context io_{/*concurrency_hint=*/1};
  asio::ip::tcp::acceptor acceptor_{io_};
  asio::steady_timer timer_{io_};
  bool is_accepting_ = false;
  bool will_wake_queue_ = false;
  Time drain_start_ = kNever;
  Time drain_end_ = kNever;

  // The connections that wait for their clients, in order of `waiting_since`; and the rest, which
  // are in the queue or closed.
  std::list<Connection> waiting_;
  std::list<Connection> others_;
  size_t open_connections_ = 0;
  size_t held_bytes_ = 0;

  // Its threads post to `io_`, so it must end first.
  RequestQueue queue_;
};

void HttpServer::Connection::ReadHeader() {
  // Beast reads as much at a time as the buffer has room for.
  buffer_.reserve(4 << 10);
  parser_.emplace();
  parser_->header_limit(loop_.options().max_header_bytes);
  parser_->body_limit(loop_.options().max_body_bytes);
  loop_.SetWaiting(*this, true);
  http::async_read_header(socket_, buffer_, *parser_, Then(&Connection::OnHeader));
}

void HttpServer::Connection::CopyHeader() {
  const auto& header = parser_->get();
  const absl::string_view target = TextOf(header.target());
  request.method = std::string(TextOf(header.method_string()));
  request.path = std::string(target.substr(0, target.find('?')));
  for (const auto& field : header)
    request.headers.emplace_back(TextOf(field.name_string()), TextOf(field.value()));
}

void HttpServer::Connection::OnHeader() {
  CopyHeader();
  received = Clock::now();
  if (std::optional<HttpResponse> answer = loop_.handler().AnswerHeader(request)) {
    response = *std::move(answer);
    return Respond();
  }
  loop_.SetWaiting(*this, true);
  if (!absl::EqualsIgnoreCase(request.Header("Expect").value_or(""), "100-continue"))
    return ReadBody();
  response_header_ = "HTTP/1.1 100 Continue\r\n\r\n";
  asio::async_write(socket_, asio::buffer(response_header_), Then(&Connection::ReadBody));
}

void HttpServer::Connection::ReadBody() {
  std::string& body = parser_->get().body();
  if (!loop_.Hold(*this, body.size())) return Refuse(503, "the server is overloaded");
  if (!parser_->is_done()) {
    if (body.size() > kSmallBodyBytes) buffer_.reserve(kMaxReadBytes);
    parser_->eager(true);
    http::async_read_some(socket_, buffer_, *parser_, Then(&Connection::ReadBody));
    return;
  }
  request.body = std::move(body);
  received = Clock::now();
  loop_.Enqueue(*this);
}

void HttpServer::Connection::Refuse(int status, absl::string_view message) {
  response = HttpResponse::Error(status, message);
  received = Clock::now();
  Respond();
}

void HttpServer::Connection::Respond() {
  // Assigning an empty string would keep the memory.
  std::string().swap(request.body);
  std::string().swap(parser_->get().body());
  loop_.SetWaiting(*this, true);
  if (!loop_.Hold(*this, response.body.size())) {
    std::string().swap(response.body);
    response = HttpResponse::Error(503, "the server is overloaded");
    loop_.Hold(*this, 0);
  }
  loop_.handler().OnResponse(*this);

  is_answering_ = true;
  stays_open_ = loop_.options().keeps_alive && !loop_.is_draining() && parser_->is_done() &&
                parser_->keep_alive();
  response_header_.clear();
  absl::StrAppend(&response_header_, "HTTP/1.1 ", response.status, " ",
                  TextOf(http::obsolete_reason(http::int_to_status(response.status))),
                  "\r\nContent-Type: ", response.content_type,
                  "\r\nContent-Length: ", response.body.size(),
                  "\r\nConnection: ", stays_open_ ? "keep-alive" : "close", "\r\n");
  for (const auto& [name, value] : response.headers)
    absl::StrAppend(&response_header_, name, ": ", value, "\r\n");
  response_header_ += "\r\n";
  if (request.method == "HEAD") response.body.clear();
  const std::array<asio::const_buffer, 2> buffers = {asio::buffer(response_header_),
                                                     asio::buffer(response.body)};
  asio::async_write(socket_, buffers, Then(&Connection::OnResponseSent));
}

void HttpServer::Connection::OnResponseSent() {
  std::string().swap(response.body);
  loop_.Hold(*this, 0);
  response = {};
  request.method.clear();
  request.path.clear();
  request.headers.clear();
  is_answering_ = false;
  if (stays_open_) return ReadHeader();
  if (parser_->is_done() && buffer_.size() == 0) return loop_.Remove(*this);
  ErrorCode ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
  buffer_.clear();
  parser_.emplace();
  DiscardInput();
}

// Closing with input unread would reset the connection, and a client that is still sending would
// never see why it was refused.
void HttpServer::Connection::DiscardInput() {
  constexpr size_t kMaxDiscardedBodies = 8;
  if (discarded_bytes_ > kMaxDiscardedBodies * loop_.options().max_body_bytes)
    return loop_.Remove(*this);
  socket_.async_read_some(buffer_.prepare(kMaxReadBytes),
                          [this](const ErrorCode& error, size_t bytes) {
                            discarded_bytes_ += bytes;
                            Then (&Connection::DiscardInput)(error, bytes);
                          });
}

void HttpServer::Connection::OnFailure(const ErrorCode& error) {
  const bool is_malformed =
      error.category() == make_error_code(http::error::bad_value).category() &&
      error != http::error::end_of_stream && error != http::error::partial_message;
  if (!is_malformed || !socket_.is_open()) return loop_.Remove(*this);
  const Options& limits = loop_.options();
  if (error == http::error::body_limit) {
    if (request.method.empty()) CopyHeader();
    Refuse(413, absl::StrCat("the body has more than ", limits.max_body_bytes, " bytes"));
  } else if (error == http::error::header_limit || error == http::error::buffer_overflow) {
    Refuse(431, absl::StrCat("the header has more than ", limits.max_header_bytes, " bytes"));
  } else {
    Refuse(400, "the request is not HTTP/1.1: " + error.message());
  }
}

void HttpServer::Connection::Close() {
  if (!socket_.is_open()) return;
  ErrorCode ignored;
  socket_.close(ignored);
  loop_.OnClosed(*this);
}

HttpServer::HttpServer(const Options& options, HttpHandler& handler)
    : loop_(std::make_unique<Loop>(options, handler)) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const HostPort& address,
                                                              const Options& options,
                                                              HttpHandler& handler) {
  std::unique_ptr<HttpServer> server(new HttpServer(options, handler));
  KVTRAIN_ASSIGN(server->address_.host, ResolveHost(address.host));
  KVTRAIN_ASSIGN(server->address_.port, server->loop_->Listen(server->address_.host, address.port));
  server->thread_ = SignalFreeThread([loop = server->loop_.get()] { loop->Run(); });
  return server;
}

void HttpServer::Drain(Duration patience) {
  if (!thread_.joinable()) return;
  loop_->BeginDrain(patience);
  thread_.join();
}

HttpServer::~HttpServer() { Drain(Duration::zero()); }

}  // namespace kvtrain
