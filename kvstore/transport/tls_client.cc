#include "kvstore/transport/tls_client.h"

#include <utility>

#include "kvstore/transport/tls_message.h"
#include "kvstore/transport/zmq_io.h"

namespace kvtrain {

TlsClient::TlsClient(const TlsContext& context, uint16_t queue, zmq::socket_t& socket)
    : context_(context), queue_(queue) {
  // Records that are queued when a connection breaks are of no use to the next one.
  socket.set(zmq::sockopt::immediate, true);
  // A session cannot go on past a record that was dropped.
  socket.set(zmq::sockopt::sndhwm, 0);
}

void TlsClient::Send(zmq::socket_t& socket, const Message& message) {
  in_use_ = true;
  if (session_) {
    // During the handshake the frame is empty, and gets a reset if that was lost with a connection.
    if (ready_) EncryptMessage(*session_, message);
    if (SendOutput(socket, Label::Kind::kRecords) && ready_) return;
  }
  waiting_.push_back(message);
  SendHelloIfDue(socket);
}

void TlsClient::SendHelloIfDue(zmq::socket_t& socket) {
  if (!hello_is_due() || !MayHaveEvent(socket, ZMQ_POLLOUT)) return;
  ++number_;
  session_.emplace(context_, TlsSession::Role::kClient, TlsIdentityOf(queue_));
  in_use_ = !SendOutput(socket, Label::Kind::kHello);
}

std::vector<Bytes> TlsClient::Take(zmq::socket_t& socket, std::span<const Bytes> frames) {
  const std::optional<Label> label = frames.size() == 2 ? Label::Read(frames[0]) : std::nullopt;
  if (!session_ || !label || label->session != number_) return {};
  const bool was_established = session_->established();
  std::optional<std::vector<Bytes>> parts;
  if (label->kind == Label::Kind::kRecords) parts = DecryptMessage(*session_, frames[1]);
  if (!parts) {
    EndSession();
    return {};
  }
  if (!was_established) {
    SendOutput(socket, Label::Kind::kRecords);
  } else if (!std::exchange(ready_, true)) {
    for (const Message& message : std::exchange(waiting_, {})) Send(socket, message);
  }
  return *std::move(parts);
}

bool TlsClient::SendOutput(zmq::socket_t& socket, Label::Kind kind) {
  const Bytes records = session_ ? session_->TakeOutput() : Bytes();
  if (SendLabelled(socket, {queue_, kind, number_}, {&records, 1})) return true;
  EndSession();
  return false;
}

void TlsClient::EndSession() {
  session_.reset();
  ready_ = false;
}

}  // namespace kvtrain
