#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <zmq.hpp>

#include "kvstore/transport/security.h"

namespace kvtrain {

class Arena;
struct SharedMemory;
class TlsContext;

struct Credentials {
  // Without a secret, anyone may connect.
  std::string secret;
  // The whole job is on this host, so tensors need not be encrypted.
  bool same_host = false;
  // Tensors go through shared memory between processes that find each other on one host.
  bool shares_memory = false;
  // The secret is the user's private one, which other hosts cannot be expected to have.
  bool is_private = false;
};

// A ZeroMQ context, and the keys that secure its TCP sockets. It must outlive those sockets.
class Channel {
 public:
  enum class Purpose : uint8_t { kControl, kData };

  Channel(Purpose purpose, const Credentials& credentials);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  Purpose purpose() const { return purpose_; }
  zmq::context_t& context() { return context_; }
  const std::optional<JobKeys>& keys() const { return keys_; }
  bool has_private_secret() const { return has_private_secret_; }
  bool uses_passwords() const {
    return keys_ && keys_->mechanism() == JobKeys::Mechanism::kPassword;
  }
  bool uses_tls() const { return keys_ && keys_->mechanism() == JobKeys::Mechanism::kTls; }
  // The channel must use TLS.
  const TlsContext& tls();
  // The password of a shared-memory connection to `address`; empty without a secret.
  std::string PasswordFor(const std::string& address) const {
    return keys_ ? keys_->PasswordFor(address) : "";
  }
  // Both are null if the channel shares no memory.
  SharedMemory* shared_memory() { return shared_memory_.get(); }
  Arena* arena();

  // It has no effect once the channel has had a socket.
  void SetIoThreads(size_t threads);
  // Makes `socket` accept only peers that know the secret. The channel must have keys.
  void Secure(zmq::socket_t& socket, int port);

 private:
  const Purpose purpose_;
  const bool has_private_secret_;
  std::optional<JobKeys> keys_;
  std::unique_ptr<SharedMemory> shared_memory_;
  std::once_flag tls_made_;
  std::unique_ptr<TlsContext> tls_;
  zmq::context_t context_;
  std::once_flag zap_started_;
  std::thread zap_;
};

// A process's two channels. Heartbeats have their own, and so an I/O thread that no tensor can hold
// up.
class Network {
 public:
  Network() : Network(Credentials{}) {}
  explicit Network(const Credentials& credentials)
      : control(Channel::Purpose::kControl, credentials),
        data(Channel::Purpose::kData, credentials) {}

  Channel control;
  Channel data;
};

}  // namespace kvtrain
