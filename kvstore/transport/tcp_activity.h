// What the kernel knows of a TCP connection. It sees each packet, where ZeroMQ shows only whole
// messages, and so can tell a slow link from a silent one.
#pragma once

#include <cstdint>
#include <optional>

#include "kvstore/base/time.h"

namespace kvtrain {

// How often a listener on the data channel pings each connection. ZeroMQ's I/O threads send the
// pings and pongs, so bytes keep arriving at both ends however busy either process is.
constexpr int kPingIntervalMs = 500;

struct TcpActivity {
  uint64_t bytes_received;
  // The time since a byte last arrived, or else since connecting. Zero while there are unread
  // bytes.
  Duration silence;
};

// Returns nothing if the descriptor is not a TCP connection.
std::optional<TcpActivity> ActivityOf(int descriptor);

}  // namespace kvtrain
