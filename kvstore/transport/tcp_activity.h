// What the kernel knows of a TCP connection. It sees each packet, where ZeroMQ shows only whole
// messages, and so can tell a slow link from a silent one.
#pragma once

#include <optional>

#include "kvstore/base/time.h"

namespace kvtrain {

// How often a listener for tensors pings each connection. Both ends' I/O threads see to pings and
// pongs, so bytes keep arriving at both however busy either process is.
constexpr int kPingIntervalMs = 500;

struct TcpActivity {
  bool has_received;
  // Since a byte last arrived, or else since the connection was made. Zero while bytes lie unread.
  Duration silence;
};

// Nothing if the descriptor is not a TCP connection's.
std::optional<TcpActivity> ActivityOf(int descriptor);

}  // namespace kvtrain
