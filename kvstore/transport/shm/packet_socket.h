// Unix sockets in the abstract namespace, which leaves no file behind and does not reach beyond a
// network namespace. They join only processes of one user, and none of their calls block.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace kvtrain {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

// These return an invalid descriptor if they fail.
Descriptor ListenForPackets(const std::string& name);
Descriptor AcceptPackets(const Descriptor& listener);
Descriptor ConnectForPackets(const std::string& name);

enum class Transfer : uint8_t { kDone, kWouldBlock, kClosed };

// Passes the descriptor `file` along with the packet, unless it is negative.
Transfer SendPacket(const Descriptor& socket, std::span<const std::byte> packet, int file);
// A packet of another size counts as the end of the connection.
Transfer ReceivePacket(const Descriptor& socket, std::span<std::byte> packet, Descriptor& file);

// Whether the other end has closed its socket, or died.
bool HasHungUp(const Descriptor& socket);

}  // namespace kvtrain
