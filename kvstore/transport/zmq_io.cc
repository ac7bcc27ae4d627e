#include "kvstore/transport/zmq_io.h"

#include <cerrno>
#include <memory>
#include <utility>

#include "absl/base/config.h"
#include "absl/strings/match.h"
#include "kvstore/base/status.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace kvtrain {
namespace {

// Loopback has no delay for a buffer to cover, and a small one is read while still in the cache.
constexpr int kLoopbackBufferBytes = 128 << 10;
// Up to this size a copy is cheaper than sharing.
constexpr size_t kMaxUnsharedBytes = 1024;
// Over TCP a frame costs each end two system calls, which up to this size are dearer than a copy.
constexpr size_t kMaxPackedBytes = 32 << 10;
// ZeroMQ passes a part's memory between threads through queues that ThreadSanitizer cannot see.
#ifdef ABSL_HAVE_THREAD_SANITIZER
void NoteHandedOver(void* data) { __tsan_release(data); }
void NoteTakenOver(void* data) { __tsan_acquire(data); }
#else
void NoteHandedOver(void* /*data*/) {}
void NoteTakenOver(void* /*data*/) {}
#endif

zmq::message_t ToZmq(const Bytes& frame) {
  if (frame.size() <= kMaxUnsharedBytes) return {frame.data(), frame.size()};
  const auto release = [](void* data, void* owner) {
    NoteTakenOver(data);
    delete static_cast<Bytes*>(owner);
  };
  return {const_cast<std::byte*>(frame.data()), frame.size(), release, new Bytes(frame)};
}

}  // namespace

bool SendPart(zmq::socket_t& socket, zmq::message_t part, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  NoteHandedOver(part.data());
  while (zmq_msg_send(part.handle(), socket.handle(), flags) < 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

void SendMessage(zmq::socket_t& socket, const Message& message) {
  zmq::message_t header(message.header.ByteSizeLong());
  message.header.SerializeWithCachedSizesToArray(header.data<uint8_t>());
  if (!SendPart(socket, std::move(header), !message.frames.empty())) return;
  for (size_t i = 0; i < message.frames.size(); ++i) {
    if (!SendPart(socket, ToZmq(message.frames[i]), i + 1 < message.frames.size())) return;
  }
}

bool SendLabelled(zmq::socket_t& socket, const Label& label, std::span<const Bytes> pieces) {
  bool sent = SendPart(socket, {&label, sizeof(label)}, true);
  for (size_t i = 0; sent && i < pieces.size(); ++i) {
    sent = SendPart(socket, ToZmq(pieces[i]), i + 1 < pieces.size());
  }
  return sent;
}

std::vector<Bytes> PackForZmq(const Message& message, const std::string& address) {
  return Pack(message, IsInProcess(address) ? kMaxUnsharedBytes : kMaxPackedBytes);
}

bool MayHaveEvent(zmq::socket_t& socket, int event) {
  int events = 0;
  size_t size = sizeof(events);
  return zmq_getsockopt(socket.handle(), ZMQ_EVENTS, &events, &size) != 0 || (events & event) != 0;
}

zmq::pollitem_t SignalItemOf(zmq::socket_t& socket) {
  return {nullptr, socket.get(zmq::sockopt::fd), ZMQ_POLLIN, 0};
}

std::vector<Bytes> ReceiveParts(zmq::socket_t& socket, int* source) {
  std::vector<Bytes> parts;
  for (bool more = true; more;) {
    zmq::message_t received;
    if (zmq_msg_recv(received.handle(), socket.handle(), ZMQ_DONTWAIT) < 0) {
      if (errno == EINTR) continue;
      return {};
    }
    NoteTakenOver(received.data());
    more = received.more();
    if (source != nullptr && !more) *source = zmq_msg_get(received.handle(), ZMQ_SRCFD);
    const auto part = std::make_shared<zmq::message_t>(std::move(received));
    parts.emplace_back(part, part->data(), part->size());
  }
  return parts;
}

absl::StatusOr<Message> ParseParts(std::vector<Bytes> parts) {
  if (parts.empty()) return Invalid("the message has no header");
  const Bytes header = std::move(parts.front());
  parts.erase(parts.begin());
  return ParseMessage(header, std::move(parts));
}

std::string TcpEndpoint(zmq::socket_t& socket, const HostPort& numeric) {
  socket.set(zmq::sockopt::ipv6, absl::StrContains(numeric.host, ':'));
  socket.set(zmq::sockopt::sndbuf, IsLoopback(numeric.host) ? kLoopbackBufferBytes : -1);
  return "tcp://" + numeric.ToString();
}

}  // namespace kvtrain
