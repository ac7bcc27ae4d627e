#include "kvstore/transport/shm/connection.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace kvtrain {

// The socket and the peer's mapped segments. Received parts keep this alive, so the socket stays
// open while any part is in use, and a peer that sees it close may reuse its memory.
struct SharedConnection::PeerMemory {
  ~PeerMemory() {
    for (const std::span<std::byte> segment : segments) munmap(segment.data(), segment.size());
  }

  bool Map(const Descriptor& file) {
    // Reading past the end of a file that has shrunk would end the process.
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) return false;
    const auto size = static_cast<size_t>(lseek(file.get(), 0, SEEK_END));
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory != MAP_FAILED) segments.emplace_back(static_cast<std::byte*>(memory), size);
    return memory != MAP_FAILED;
  }

  Descriptor socket;
  std::vector<std::span<std::byte>> segments;
};

std::string SharedConnection::SocketNameOf(const std::string& address, size_t queue) {
  return "kvtrain/" + address + "/" + std::to_string(queue);
}

std::unique_ptr<SharedConnection> SharedConnection::Dial(SharedMemory& memory,
                                                         const std::string& address, size_t queue,
                                                         const std::string& password) {
  Descriptor socket = ConnectForPackets(SocketNameOf(address, queue));
  if (!socket.valid()) return nullptr;
  auto connection = std::make_unique<SharedConnection>(memory, std::move(socket), password);
  connection->authenticated_ = true;
  connection->Post({.kind = Packet::Kind::kHello, .password = connection->password_});
  return connection;
}

SharedConnection::SharedConnection(SharedMemory& memory, Descriptor socket,
                                   const std::string& password)
    : memory_(memory), peer_(std::make_shared<PeerMemory>()) {
  peer_->socket = std::move(socket);
  password.copy(password_.data(), password_.size());
}

SharedConnection::~SharedConnection() {
  if (HasHungUp(peer_->socket)) return;
  backlog_.clear();
  Post({Packet::Kind::kClose});
  std::erase_if(in_flight_,
                [](const InFlightMessage& in_flight) { return in_flight.IsReleased(); });
  const std::lock_guard lock(memory_.mutex);
  std::erase_if(memory_.abandoned,
                [](const InFlightMessage& in_flight) { return in_flight.IsReleased(); });
  std::move(in_flight_.begin(), in_flight_.end(), std::back_inserter(memory_.abandoned));
}

int SharedConnection::descriptor() const { return peer_->socket.get(); }

void SharedConnection::Send(const Message& message) {
  FreeReleased();
  std::optional<InFlightMessage> in_flight =
      broken_ ? std::nullopt : InFlightMessage::Of(message, *memory_.arena);
  if (!in_flight) {
    broken_ = true;
    return;
  }
  for (; segments_sent_ < in_flight->segments(); ++segments_sent_) {
    Post({Packet::Kind::kSegment, {.segment = segments_sent_}});
  }
  Post({Packet::Kind::kMessage, in_flight_.emplace_back(*std::move(in_flight)).envelope()});
}

void SharedConnection::Post(const Packet& packet) {
  backlog_.push_back(packet);
  SendBacklog();
}

void SharedConnection::SendBacklog() {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    const Packet& packet = backlog_.front();
    const int file =
        packet.kind == Packet::Kind::kSegment ? memory_.arena->FileOf(packet.location.segment) : -1;
    const Transfer sent = SendPacket(peer_->socket, std::as_bytes(std::span(&packet, 1)), file);
    broken_ |= sent == Transfer::kClosed;
    if (sent != Transfer::kDone) return;
  }
}

// Most messages are released in order, so the whole queue is searched only when it has doubled.
void SharedConnection::FreeReleased() {
  while (!in_flight_.empty() && in_flight_.front().IsReleased()) in_flight_.pop_front();
  in_flight_after_search_ = std::min(in_flight_after_search_, in_flight_.size());
  if (in_flight_.size() <= 2 * in_flight_after_search_) return;
  std::erase_if(in_flight_,
                [](const InFlightMessage& in_flight) { return in_flight.IsReleased(); });
  in_flight_after_search_ = in_flight_.size();
}

std::vector<Bytes> SharedConnection::Receive() {
  SendBacklog();
  FreeReleased();
  while (!broken_) {
    Packet packet{};
    Descriptor file;
    const Transfer received =
        ReceivePacket(peer_->socket, std::as_writable_bytes(std::span(&packet, 1)), file);
    if (received == Transfer::kWouldBlock) break;
    if (received == Transfer::kClosed) packet.kind = Packet::Kind::kClose;

    if (!authenticated_) {
      authenticated_ =
          packet.kind == Packet::Kind::kHello &&
          sodium_memcmp(packet.password.data(), password_.data(), password_.size()) == 0;
      broken_ = !authenticated_;
    } else if (packet.kind == Packet::Kind::kMessage) {
      std::vector<Bytes> parts = BorrowParts(packet.location, peer_->segments, peer_);
      broken_ = parts.empty();
      return parts;
    } else {
      broken_ = packet.kind != Packet::Kind::kSegment || !peer_->Map(file);
    }
  }
  return {};
}

}  // namespace kvtrain
