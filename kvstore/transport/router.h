#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/network.h"
#include "kvstore/transport/packing.h"
#include "kvstore/transport/poll.h"

namespace kvtrain {

class ConnectionReaper;

struct ListenOptions {
  // Port 0 takes any free one.
  std::string address;
  // Allows addresses other than loopback even on a channel that has no keys.
  bool insecure = false;
};

// A listening ROUTER socket, which the threads of several queues may share. They send on it under a
// lock. A thread of the router's own then receives, and reads only the label that names the queue.
class Router {
 public:
  struct Arrival {
    Route route;
    std::vector<Bytes> frames;
    // The connection's; set on a channel that encrypts.
    int descriptor = -1;
  };

  static absl::StatusOr<std::unique_ptr<Router>> Open(Channel& channel,
                                                      const ListenOptions& options);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router();

  // The address with the port that was bound, and with this host's name in place of a wildcard.
  const std::string& address() const { return address_; }

  // There is one queue until this is called, which must be at most once.
  void Divide(size_t queues);

  std::optional<Arrival> Receive(size_t queue);
  zmq::pollitem_t PollItem(size_t queue);

  // The first is for the control channel, and the second for the data channel.
  void Send(const Route& route, const Message& message);
  void Send(const Route& route, const Label& label, std::span<const Bytes> pieces);

  // On a channel that encrypts, a connection may send little before this is called for it.
  void MarkAuthenticated(int descriptor);

 private:
  struct Inbox {
    std::mutex mutex;
    std::deque<Arrival> arrivals;
    Wakeup wakeup;
  };

  explicit Router(Channel& channel);

  std::optional<Arrival> ReceiveFromSocket();
  void Dispatch(zmq::pollitem_t socket_signal);

  const bool encrypts_;
  std::mutex mutex_;
  zmq::socket_t socket_;
  std::unique_ptr<ConnectionReaper> reaper_;
  std::string address_;

  // These are used with more than one queue.
  std::deque<Inbox> inboxes_;
  Wakeup has_input_;
  Wakeup stop_;
  std::thread dispatcher_;
};

}  // namespace kvtrain
