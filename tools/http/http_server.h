#pragma once

#include <httplib.h>

#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"

namespace kvtrain {

// A cpp-httplib server on threads of its own. Its port is open to anyone and it shares a process
// with a training job, so it adds the limits that the library lacks: on a request's size and
// duration, and on the number of connections. A connection carries one request.
class HttpServer {
 public:
  // `add_routes` is called once, before Start returns. The handlers may run concurrently.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const HostPort& address, const std::function<void(httplib::Server&)>& add_routes);
  // Closes all connections, and waits for the handlers that are running.
  ~HttpServer();

 private:
  class LimitedServer;

  HttpServer();

  const std::unique_ptr<LimitedServer> server_;
  std::thread thread_;
};

}  // namespace kvtrain
