#pragma once

#include <cstddef>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "tools/http/http_handler.h"
#include "tools/http/request_queue.h"

namespace kvtrain {

// An HTTP/1.1 server on Boost.Beast. One thread serves all connections, and a RequestQueue answers.
// Its port may be open to anyone, so all that a client can hold is limited: when connections or
// memory run out, it closes those on whose clients it has waited longest.
class HttpServer {
 public:
  // The defaults suit a small page that shares its process with a training job.
  struct Options {
    size_t max_connections = 16;
    size_t max_header_bytes = 16 << 10;
    size_t max_body_bytes = 16 << 10;
    // Of all large bodies together, in both directions.
    size_t max_held_bytes = 64 << 20;
    // How long a client may take for each of a request's header, its body and its response.
    Duration client_timeout = std::chrono::seconds(10);
    bool keeps_alive = false;
    // Its `max_requests` must be below `max_connections`.
    RequestQueue::Options queue;
  };

  // The handler must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HostPort& address,
                                                           const Options& options,
                                                           HttpHandler& handler);
  // Closes all connections, and waits for the answers that are being made.
  ~HttpServer();

  const HostPort& address() const { return address_; }

  // Closes the port, and returns once the requests that have begun are answered, or after about
  // `patience`. A connection that is idle has a second in which to begin one more.
  void Drain(Duration patience);

 private:
  class Connection;
  class Loop;

  HttpServer(const Options& options, HttpHandler& handler);

  const std::unique_ptr<Loop> loop_;
  HostPort address_;
  std::thread thread_;
};

}  // namespace kvtrain
