// Messages between two processes of one host. Each writes them into its own arena, which the other
// maps; their socket carries only where they lie. docs/protocol.md has the rules.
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
  // The loans of closed connections, whose peers were perhaps only frozen.
  std::vector<InFlightMessage> written_off;
};

class SharedConnection {
 public:
  // The dialer shows `password`, and the listener takes nothing before it has seen it. A job with
  // no secret has an empty one. Dial gives null unless `address` is a listener on this host.
  static std::unique_ptr<SharedConnection> Dial(SharedMemory& memory, const std::string& address,
                                                const std::string& password);
  SharedConnection(SharedMemory& memory, Descriptor socket, const std::string& password);
  SharedConnection(const SharedConnection&) = delete;
  SharedConnection& operator=(const SharedConnection&) = delete;
  ~SharedConnection();

  static std::string SocketNameOf(const std::string& address);

  void Send(const Message& message);
  // The header and the frames of the next message, or none.
  std::vector<Bytes> Receive();

  // Call Receive when this is readable, and also when it is writable if there is a backlog.
  int descriptor() const;
  bool has_backlog() const { return !backlog_.empty(); }
  // The peer has gone, or one side has had no memory. Messages may have been lost.
  // Whether the peer has shown the password.
  bool trusted() const { return trusted_; }
  bool broken() const { return broken_; }

 private:
  using Password = std::array<char, 64>;

  struct Packet {
    enum class Kind : uint64_t { kHello, kSegment, kMessage, kFarewell };
    Kind kind;
    Arena::Place place;
    Password password;
  };

  struct PeerMemory;

  void Post(const Packet& packet);
  void SendBacklog();
  // Lets go of the loans that have been returned.
  void Collect();

  SharedMemory& memory_;
  const std::shared_ptr<PeerMemory> peer_;
  Password password_{};
  bool trusted_ = false;
  bool broken_ = false;
  size_t segments_sent_ = 0;
  std::deque<Packet> backlog_;
  std::deque<InFlightMessage> in_flight_;
  size_t in_flight_after_search_ = 0;
};

}  // namespace kvtrain
