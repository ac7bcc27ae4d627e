#include "tests/support/cutting_proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "kernels/random.h"

namespace kvtrain {
namespace {

constexpr int kPollMs = 20;

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

void Enable(int fd, int level, int option) {
  const int on = 1;
  setsockopt(fd, level, option, &on, sizeof(on));
}

}  // namespace

LoopbackPort::LoopbackPort() : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  // While this socket does not listen, a role may bind the same port.
  Enable(fd_, SOL_SOCKET, SO_REUSEADDR);
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(fd_, generic, size) != 0 || getsockname(fd_, generic, &size) != 0) std::abort();
  port_ = ntohs(address.sin_port);
}

LoopbackPort::~LoopbackPort() { close(fd_); }

int ConnectToLoopback(int port) {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address = Loopback(port);
  if (connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) return fd;
  close(fd);
  return -1;
}

CuttingProxy::CuttingProxy() { listen(listener_.fd(), 8); }

void CuttingProxy::RelayTo(int port) {
  thread_ = std::jthread([this, port](const std::stop_token& stop) {
    for (Random random(1); !stop.stop_requested();) {
      pollfd waiting{listener_.fd(), POLLIN, 0};
      if (poll(&waiting, 1, kPollMs) <= 0) continue;
      const int client = accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC);
      const int server = ConnectToLoopback(port);
      if (client >= 0 && server >= 0) Relay(client, server, random.Below(60'000), stop);
      close(client);
      close(server);
    }
  });
}

void CuttingProxy::Relay(int client, int server, size_t allowance, const std::stop_token& stop) {
  std::array<pollfd, 2> ends = {{{client, POLLIN, 0}, {server, POLLIN, 0}}};
  for (const pollfd& end : ends) Enable(end.fd, IPPROTO_TCP, TCP_NODELAY);
  std::array<char, 4096> bytes{};
  while (!stop.stop_requested()) {
    poll(ends.data(), ends.size(), kPollMs);
    for (size_t side = 0; side < 2; ++side) {
      if (ends[side].revents == 0) continue;
      const ssize_t count = read(ends[side].fd, bytes.data(), bytes.size());
      if (count <= 0) return;
      const size_t passed = std::min<size_t>(count, allowance);
      if (send(ends[1 - side].fd, bytes.data(), passed, MSG_NOSIGNAL) < 0) return;
      allowance -= passed;
      if (allowance > 0) continue;
      ++cuts_;
      return;
    }
  }
}

}  // namespace kvtrain
