#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "kvstore/transport/shm/connection.h"

namespace kvtrain {

// A listener's connections from its own host.
class ShmListener {
 public:
  // Null if the system refuses, in which case dialers use TCP.
  static std::unique_ptr<ShmListener> Open(SharedMemory& memory, const std::string& address,
                                           std::string password);
  ShmListener(SharedMemory& memory, std::string password, Descriptor socket);

  // The header and the frames of the next message, or none. Connections take turns.
  std::vector<Bytes> Receive(Route& route);
  // Returns false if the route is not one of its kind.
  bool Send(const Route& route, const Message& message);

  // Readable when Receive has something to do.
  int descriptor() const { return events_.get(); }

 private:
  struct Guest {
    std::unique_ptr<SharedConnection> connection;
    bool awaits_room = false;
  };
  using Guests = std::map<uint64_t, Guest>;

  bool Watch(int operation, int descriptor, uint64_t number, bool for_room);
  void Admit();
  void Remove(Guests::iterator guest);
  // Acts on what a call has done to the connection.
  void Review(Guests::iterator guest);

  SharedMemory& memory_;
  const std::string password_;
  const Descriptor socket_;
  const Descriptor events_;
  Guests guests_;
  // The numbers of those that have yet to show the password.
  std::set<uint64_t> untrusted_;
  uint64_t last_number_ = 0;
  std::vector<uint64_t> ready_;
};

}  // namespace kvtrain
