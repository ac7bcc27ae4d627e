#include "tools/http/http_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <semaphore>
#include <string>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain {
namespace {

// Each connection has a thread. When all are taken, the oldest connection is closed.
constexpr size_t kMaxHttpConnections = 16;
constexpr size_t kMaxHttpRequestBytes = 16 << 10;
// From accepting a connection until its response has been sent.
constexpr Duration kHttpTimeout = std::chrono::seconds(10);

// The library's thread pool without its unlimited queue: while every thread is busy, new
// connections wait in the kernel, where they take no file descriptor.
class BlockingPool final : public httplib::TaskQueue {
 public:
  // The result is void or bool, by the library's version.
  auto enqueue(std::function<void()> task)
      -> decltype(std::declval<TaskQueue&>().enqueue(task)) override {
    free_threads_.acquire();
    return pool_.enqueue([this, task = std::move(task)] {
      task();
      free_threads_.release();
    });
  }
  void shutdown() override { pool_.shutdown(); }

 private:
  std::counting_semaphore<> free_threads_{kMaxHttpConnections};
  httplib::ThreadPool pool_{kMaxHttpConnections};
};

// A connection that fails once its request is too long or its time is up. The library's own limits
// apply only to a whole line or to a single read.
class LimitedStream final : public httplib::Stream {
 public:
  explicit LimitedStream(int socket) : socket_(socket) {}

  // NOLINTBEGIN(modernize-use-override): which of these are virtual varies by version.
  bool is_readable() const { return bytes_left_ > 0 && Await(POLLIN); }
  bool is_writable() const { return Await(POLLOUT); }
  bool wait_readable() const { return is_readable(); }
  bool wait_writable() const { return is_writable(); }
  time_t duration() const { return 0; }
  ssize_t read(char* data, size_t size) {
    if (!is_readable()) return -1;
    const ssize_t count = recv(socket_, data, std::min(size, bytes_left_), MSG_DONTWAIT);
    if (count > 0) bytes_left_ -= count;
    return count;
  }
  ssize_t write(const char* data, size_t size) {
    return is_writable() ? send(socket_, data, size, MSG_DONTWAIT | MSG_NOSIGNAL) : -1;
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  int socket() const { return socket_; }
  // NOLINTEND(modernize-use-override)

 private:
  bool Await(int16_t events) const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    pollfd item{socket_, events, 0};
    return left.count() > 0 && poll(&item, 1, static_cast<int>(left.count())) == 1;
  }

  const int socket_;
  const Time deadline_ = Clock::now() + kHttpTimeout;
  size_t bytes_left_ = kMaxHttpRequestBytes;
};

}  // namespace

class HttpServer::LimitedServer final : public httplib::Server {
 public:
  LimitedServer() {
    new_task_queue = [] { return new BlockingPool; };
    // The library's default, SO_REUSEPORT, would let two jobs share a port without an error.
    set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
  }

  // The library listens with a backlog of only 5.
  bool Bind(const std::string& host, int port) {
    return bind_to_port(host, port) && ::listen(svr_sock_, SOMAXCONN) == 0;
  }

  void Stop() {
    stop();
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    for (const int socket : connections_) shutdown(socket, SHUT_RDWR);
  }

 private:
  bool process_and_close_socket(int socket) override {
    std::unique_lock lock(mutex_);
    if (stopped_) shutdown(socket, SHUT_RDWR);
    connections_.push_back(socket);
    if (connections_.size() == kMaxHttpConnections) shutdown(connections_.front(), SHUT_RDWR);
    lock.unlock();

    LimitedStream stream(socket);
    const bool served = Serve(*this, stream);

    lock.lock();
    std::erase(connections_, socket);
    close(socket);
    return served;
  }

  // It is a template because later versions of the library take the two ends' addresses too.
  template <typename Self>
  static bool Serve(Self& self, httplib::Stream& stream) {
    // With ranges or a compressed body, a small request could take any amount of memory.
    const auto simplify = [](httplib::Request& request) {
      request.ranges.clear();
      request.headers.erase("Content-Encoding");
    };
    bool closed = false;
    if constexpr (requires { self.process_request(stream, true, closed, simplify); }) {
      return self.process_request(stream, /*close_connection=*/true, closed, simplify);
    } else {
      return self.process_request(stream, "", 0, "", 0, /*close_connection=*/true, closed,
                                  simplify);
    }
  }

  std::mutex mutex_;
  // The open connections, oldest first.
  std::deque<int> connections_;
  bool stopped_ = false;
};

HttpServer::HttpServer() : server_(std::make_unique<LimitedServer>()) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const HostPort& address, const std::function<void(httplib::Server&)>& add_routes) {
  KVTRAIN_ASSIGN(const std::string host, ResolveHost(address.host));
  std::unique_ptr<HttpServer> http(new HttpServer);
  LimitedServer& server = *http->server_;
  add_routes(server);
  if (!server.Bind(host, address.port)) return Invalid(std::strerror(errno));
  std::packaged_task<bool()> listen([&server] { return server.listen_after_bind(); });
  const std::future<bool> ended = listen.get_future();
  http->thread_ = SignalFreeThread(std::move(listen));
  // The library ignores a stop() that comes before it is running.
  while (!server.is_running()) {
    if (ended.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready) {
      return absl::InternalError("cannot accept connections");
    }
  }
  return http;
}

HttpServer::~HttpServer() {
  server_->Stop();
  if (thread_.joinable()) thread_.join();
}

}  // namespace kvtrain
