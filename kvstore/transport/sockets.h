// Messages over ZeroMQ or, within a host, through shared memory. A socket belongs to one thread at
// a time, and none of its calls block. Messages may be lost when a connection breaks; the cores
// notice and repeat them.
#pragma once

#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/network.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

class ConnectionReaper;
class ShmListener;
class HandshakeCheck;
class SharedConnection;
class SilenceWatch;

struct ListenOptions {
  // Port 0 takes any free one.
  std::string address;
  // Allows addresses other than loopback even on a channel that has no keys.
  bool insecure = false;
};

class Listener {
 public:
  static absl::StatusOr<Listener> Open(Channel& channel, const ListenOptions& options);
  Listener(Listener&& other) noexcept;
  ~Listener();

  // With the port that was taken, and this host's name in place of a wildcard.
  const std::string& address() const { return address_; }

  // The next well-formed message, if one is here. Others are answered with a refusal.
  std::optional<RoutedMessage> Receive();
  void Send(const Route& route, const Message& message);

  zmq::pollitem_t PollItem() { return {socket_.handle(), 0, ZMQ_POLLIN, 0}; }
  // On a channel that shares memory, this one must be polled too.
  zmq::pollitem_t SharedPollItem() const;

 private:
  explicit Listener(Channel& channel);

  std::vector<Bytes> ReceiveRouted(bool shared, Route& route);

  zmq::socket_t socket_;
  std::unique_ptr<ConnectionReaper> reaper_;
  std::unique_ptr<ShmListener> shm_listener_;
  bool shared_first_ = false;
  std::string address_;
};

class Dialer {
 public:
  // At most `queue_limit` messages wait for a connection; 0 means no limit.
  Dialer(Channel& channel, std::string address, int queue_limit);
  Dialer(Dialer&& other) noexcept;
  Dialer& operator=(Dialer&& other) noexcept;
  ~Dialer();

  // Call it now and then while the peer leaves messages unanswered. It replaces a connection that
  // has gone silent. It also follows the peer if the last lookup of its name shows that it has
  // moved, and starts another. Only the constructor waits for a lookup. Until one succeeds,
  // messages are dropped.
  void Refresh();

  // On the control channel, a peer that does not share the secret gives one error. That does not
  // end a Poll, so call this now and then until the peer has answered.
  std::optional<absl::StatusOr<Message>> Receive();
  void Send(const Message& message);

  // Any event on it calls for a Receive.
  zmq::pollitem_t PollItem();
  bool shares_memory() const { return shared_ != nullptr; }

 private:
  void Connect(const absl::StatusOr<HostPort>& peer);
  void DialSpare();
  void Redial();
  void LeaveSharedMemoryIfBroken();

  Channel* channel_;
  zmq::socket_t socket_;
  // A scheduler that is silent may be slow or busy, and a node cannot afford to lose a connection
  // that works. So messages go by this second one too, and only its answer has the first replaced.
  // It is not polled, and is closed as soon as the first is answered.
  zmq::socket_t spare_;
  bool spare_has_answered_ = false;
  std::unique_ptr<HandshakeCheck> handshake_;
  std::unique_ptr<SilenceWatch> silence_;
  std::unique_ptr<SharedConnection> shared_;
  std::string address_;
  std::string endpoint_;
  std::future<absl::StatusOr<HostPort>> lookup_;
};

// Lets any thread end another's Poll.
class Wakeup {
 public:
  Wakeup();
  Wakeup(const Wakeup&) = delete;
  Wakeup& operator=(const Wakeup&) = delete;
  ~Wakeup();

  void Signal() const;
  void Clear() const;

  zmq::pollitem_t PollItem() const { return {nullptr, fd_, ZMQ_POLLIN, 0}; }

 private:
  int fd_;
};

// Returns when an item is readable, at the deadline, or early on a signal.
void Poll(std::span<zmq::pollitem_t> items, Time deadline);

inline bool IsReadable(const zmq::pollitem_t& item) { return (item.revents & ZMQ_POLLIN) != 0; }

}  // namespace kvtrain
