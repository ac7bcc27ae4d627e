#pragma once

#include <atomic>
#include <string>
#include <thread>

namespace kvtrain {

// A TCP socket that holds a free port of 127.0.0.1.
class LoopbackPort {
 public:
  LoopbackPort();
  LoopbackPort(const LoopbackPort&) = delete;
  LoopbackPort& operator=(const LoopbackPort&) = delete;
  ~LoopbackPort();

  int fd() const { return fd_; }
  int port() const { return port_; }
  std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

 private:
  int fd_;
  int port_ = 0;
};

// Returns a socket connected to a port of 127.0.0.1, or -1.
int ConnectToLoopback(int port);

// Relays one connection at a time to a loopback port, and cuts each in mid-message after a random
// number of bytes.
class CuttingProxy {
 public:
  CuttingProxy();

  std::string address() const { return listener_.address(); }
  void RelayTo(int port);
  int cuts() const { return cuts_; }

 private:
  void Relay(int client, int server, size_t allowance, const std::stop_token& stop);

  LoopbackPort listener_;
  std::atomic<int> cuts_ = 0;
  std::jthread thread_;
};

}  // namespace kvtrain
