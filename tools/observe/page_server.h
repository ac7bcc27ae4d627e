// prometheus-cpp has a server, but Debian fixes its threads' stacks at 100 kB, which OpenBLAS's
// thread-local data all but fills. They crash at once in this program.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/connection_reaper.h"
#include "kvstore/transport/poll.h"

namespace kvtrain {

// Answers HTTP GET requests for one page of text, on a thread of its own.
class PageServer {
 public:
  static absl::StatusOr<std::unique_ptr<PageServer>> Open(const HostPort& address, std::string path,
                                                          std::function<std::string()> render);
  ~PageServer();

 private:
  PageServer(std::string path, std::function<std::string()> render);

  void Run();
  std::string Answer(const std::string& request) const;
  void Send(const std::string& connection, const std::string& bytes);

  const std::string path_;
  const std::function<std::string()> render_;
  zmq::context_t context_;
  zmq::socket_t socket_{context_, zmq::socket_type::stream};
  // Scrapers are few, and nothing proves a connection to be one's.
  ConnectionReaper reaper_{context_, socket_, {.max_unauthenticated = 64}};
  Wakeup stop_;
  std::thread thread_;
};

}  // namespace kvtrain
