#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>
#include <zmq.hpp>

#include "kvstore/transport/packing.h"
#include "kvstore/transport/tls_session.h"

namespace kvtrain {

// A dialer's TLS sessions, one after another: a new one begins whenever the connection or the last
// session has broken. Messages wait while there is none.
class TlsClient {
 public:
  // `context` must outlive it. Every call takes `socket`, which must not have connected yet.
  TlsClient(const TlsContext& context, uint16_t queue, zmq::socket_t& socket);

  void Send(zmq::socket_t& socket, const Message& message);
  // Takes the frames of a ZeroMQ message. Returns the header and the frames in them, or none.
  std::vector<Bytes> Take(zmq::socket_t& socket, std::span<const Bytes> frames);

  // While it is due, call SendHelloIfDue whenever the socket is writable.
  bool hello_is_due() const { return !session_ && in_use_; }
  void SendHelloIfDue(zmq::socket_t& socket);
  void EndSession();

 private:
  // Returns false, and ends the session, if the connection is gone.
  bool SendOutput(zmq::socket_t& socket, Label::Kind kind);

  const TlsContext& context_;
  const uint16_t queue_;
  uint32_t number_ = 0;
  std::optional<TlsSession> session_;
  // The listener has confirmed the handshake.
  bool ready_ = false;
  // Send has been called since the last hello. So handshakes that fail cannot spin.
  bool in_use_ = false;
  std::vector<Message> waiting_;
};

}  // namespace kvtrain
