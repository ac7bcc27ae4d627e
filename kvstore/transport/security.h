// Who may talk to a job. docs/clusters.md has the users' view.
#pragma once

#include <cstdint>
#include <string>
#include <zmq.hpp>

namespace kvtrain {

// What a job's secret gives to all who know it: the listeners' key pair, the dialers' key pair, and
// a password for each port.
class JobKeys {
 public:
  enum class Guard : uint8_t {
    // Both ends prove the secret, and all is encrypted.
    kCurve,
    // The dialer shows a password. It is for loopback, which other users cannot overhear.
    kPassword,
  };

  JobKeys(const std::string& secret, Guard guard);

  Guard guard() const { return guard_; }

  // Call these before binding and before each connect. A listener's port must be known by then if
  // it is guarded by a password.
  void GuardListener(zmq::socket_t& socket, int port) const;
  void GuardDialer(zmq::socket_t& socket, int port) const;

  // Answers the ZAP requests that arrive on `requests`, until its context shuts down. Without it,
  // ZeroMQ would accept any client key.
  void ServeZap(zmq::socket_t requests) const;

  // For a port or an address. Whoever takes over a dead server's learns nothing that opens another.
  std::string PasswordFor(const std::string& port) const;

 private:
  Guard guard_;
  std::string listener_secret_;
  std::string listener_public_;
  std::string dialer_secret_;
  std::string dialer_public_;
  std::string password_seed_;
};

// 256 random bits, in hexadecimal.
std::string NewSecret();

}  // namespace kvtrain
