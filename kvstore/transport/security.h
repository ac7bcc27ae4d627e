// Authentication and encryption of a job's connections. docs/clusters.md has the users' view.
#pragma once

#include <cstdint>
#include <string>
#include <zmq.hpp>

namespace kvtrain {

// The keys that are derived from a job's secret: the listeners' key pair, the dialers' key pair, a
// password for each port, and the pre-shared key of TLS.
class JobKeys {
 public:
  enum class Mechanism : uint8_t {
    // Both ends prove that they know the secret, and all traffic is encrypted.
    kCurve,
    // The dialer sends a password in the clear. This is for loopback, which other users cannot
    // read.
    kPassword,
    // As kCurve, but by TLS within ZeroMQ's frames, which the socket's owner must speak. A password
    // in the clear comes first, only so that ZeroMQ takes no frames from a mere passer-by.
    kTls,
  };

  JobKeys(const std::string& secret, Mechanism mechanism);

  Mechanism mechanism() const { return mechanism_; }
  const std::string& tls_key() const { return tls_key_; }

  // Call these before binding and before each connect. With kPassword, a listener's port must be
  // known by then.
  void SecureListener(zmq::socket_t& socket, int port) const;
  void SecureDialer(zmq::socket_t& socket, int port) const;

  // Answers the ZAP requests that arrive on `requests`, until its context shuts down. Without it,
  // ZeroMQ would accept any client key.
  void ServeZap(zmq::socket_t requests) const;

  // The password for one port or address. Each has its own, so a process that takes over a dead
  // server's port learns no other password.
  std::string PasswordFor(const std::string& port) const;

 private:
  // The ZAP domain, which picks the password.
  std::string DomainOf(int port) const;

  Mechanism mechanism_;
  std::string listener_secret_;
  std::string listener_public_;
  std::string dialer_secret_;
  std::string dialer_public_;
  std::string password_seed_;
  std::string tls_key_;
};

// 256 random bits, in hexadecimal.
std::string NewSecret();

}  // namespace kvtrain
