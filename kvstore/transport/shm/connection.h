// Messages between two processes on one host. Each writes its messages into its own arena, which
// the other maps; their socket carries only the locations. docs/protocol.md has the rules.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "kvstore/transport/shm/envelope.h"
#include "kvstore/transport/shm/packet_socket.h"

namespace kvtrain {

// What a channel's connections have in common.
struct SharedMemory {
  const std::shared_ptr<Arena> arena = std::make_shared<Arena>();
  std::mutex mutex;
  // Messages that were in flight when their connection closed. The peer may only be frozen, so
  // their memory is not reused until it releases them.
  std::vector<InFlightMessage> abandoned;
};

class SharedConnection {
 public:
  // The dialer sends `password` first, and the listener accepts nothing before it. The password is
  // empty in a job without a secret. Dial returns null unless `address` is a listener on this host.
  static std::unique_ptr<SharedConnection> Dial(SharedMemory& memory, const std::string& address,
                                                size_t queue, const std::string& password);
  SharedConnection(SharedMemory& memory, Descriptor socket, const std::string& password);
  SharedConnection(const SharedConnection&) = delete;
  SharedConnection& operator=(const SharedConnection&) = delete;
  ~SharedConnection();

  static std::string SocketNameOf(const std::string& address, size_t queue);

  void Send(const Message& message);
  // The header and the frames of the next message, or none.
  std::vector<Bytes> Receive();

  // Call Receive when this is readable, and also when it is writable if there is a backlog.
  int descriptor() const;
  bool has_backlog() const { return !backlog_.empty(); }
  // Whether the peer has sent the right password.
  bool authenticated() const { return authenticated_; }
  // The peer has gone, or one side has run out of shared memory. Messages may have been lost.
  bool broken() const { return broken_; }

 private:
  using Password = std::array<char, 64>;

  struct Packet {
    enum class Kind : uint64_t { kHello, kSegment, kMessage, kClose };
    Kind kind;
    Arena::Location location;
    Password password;
  };

  struct PeerMemory;

  void Post(const Packet& packet);
  void SendBacklog();
  // Frees the in-flight messages that the peer has released.
  void FreeReleased();

  SharedMemory& memory_;
  const std::shared_ptr<PeerMemory> peer_;
  Password password_{};
  bool authenticated_ = false;
  bool broken_ = false;
  size_t segments_sent_ = 0;
  std::deque<Packet> backlog_;
  std::deque<InFlightMessage> in_flight_;
  size_t in_flight_after_search_ = 0;
};

}  // namespace kvtrain
