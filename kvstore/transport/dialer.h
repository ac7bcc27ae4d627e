#pragma once

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/network.h"
#include "kvstore/transport/poll.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

class HandshakeCheck;
class SharedConnection;
class SilenceWatch;
class TlsClient;

// The client's end of a connection to a Listener, over ZeroMQ or, within a host, shared memory. It
// belongs to one thread at a time, and sending and receiving never block. Messages may be lost when
// the connection breaks; the protocol notices and resends them.
class Dialer {
 public:
  // On a channel without TLS, at most `max_waiting` messages wait for a connection; 0 means no
  // limit. `queue` is the listener's.
  Dialer(Channel& channel, std::string address, int max_waiting, size_t queue = 0);
  Dialer(Dialer&& other) noexcept;
  Dialer& operator=(Dialer&& other) noexcept;
  ~Dialer();

  // Call it periodically while the peer leaves messages unanswered. It replaces a connection that
  // has gone silent. It also looks the peer's name up again in the background, and reconnects if
  // the address has changed. Only the constructor waits for a lookup. Until one succeeds, messages
  // are dropped.
  void Refresh();

  // On the control channel, this returns one error if the peer does not share the secret. That
  // error does not wake a Poll, so call this periodically until the peer has answered.
  std::optional<absl::StatusOr<Message>> Receive();
  void Send(const Message& message);

  // Call Receive after any event on this item, which changes from one Poll to the next.
  zmq::pollitem_t PollItem();
  bool shares_memory() const { return shared_ != nullptr; }

 private:
  void StartTcp();
  std::vector<Bytes> ReceiveData();
  void Connect(const absl::StatusOr<HostPort>& peer);
  void DialSpare();
  void Redial();
  void LeaveSharedMemoryIfBroken();

  Channel* channel_;
  zmq::socket_t socket_;
  // A second connection to a silent scheduler. The scheduler may only be slow, and a node cannot
  // afford to drop a connection that works. So messages go through both, and the first is replaced
  // only if the spare gets an answer. The spare is not polled, and is closed once the first is
  // answered.
  zmq::socket_t spare_;
  bool spare_has_answered_ = false;
  std::unique_ptr<HandshakeCheck> handshake_;
  std::unique_ptr<SilenceWatch> silence_;
  std::unique_ptr<SharedConnection> shared_;
  std::unique_ptr<TlsClient> tls_;
  std::string address_;
  uint16_t queue_;
  std::string endpoint_;
  std::future<absl::StatusOr<HostPort>> lookup_;
};

}  // namespace kvtrain
