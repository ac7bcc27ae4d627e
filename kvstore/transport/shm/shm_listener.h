#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "kvstore/transport/shm/connection.h"

namespace kvtrain {

// Accepts and serves a listener's shared-memory connections, which come from its own host.
class ShmListener {
 public:
  // `socket` is listening. Returns null if the system refuses to watch it, in which case dialers
  // use TCP.
  static std::unique_ptr<ShmListener> Open(SharedMemory& memory, std::string password,
                                           Descriptor socket);
  ShmListener(SharedMemory& memory, std::string password, Descriptor socket);

  // The header and the frames of the next message, or none. Connections take turns.
  std::vector<Bytes> Receive(Route& route);
  // Returns false if `route` is not a shared-memory route.
  bool Send(const Route& route, const Message& message);

  // Readable when Receive has something to do.
  int descriptor() const { return events_.get(); }

 private:
  struct Peer {
    std::unique_ptr<SharedConnection> connection;
    bool awaits_writable = false;
  };
  using Peers = std::map<uint64_t, Peer>;

  bool Watch(int operation, int descriptor, uint64_t number, bool writable);
  void Accept();
  void Remove(Peers::iterator peer);
  // Removes the connection if it has broken, and otherwise updates the events that it is polled
  // for.
  void UpdatePeer(Peers::iterator peer);

  SharedMemory& memory_;
  const std::string password_;
  const Descriptor socket_;
  const Descriptor events_;
  Peers peers_;
  // The numbers of the peers that have not sent the password yet.
  std::set<uint64_t> unauthenticated_;
  uint64_t last_number_ = 0;
  std::vector<uint64_t> ready_;
};

}  // namespace kvtrain
