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

struct Credentials {
  // Without one, connections are open to all.
  std::string secret;
  // The whole job is on this host, so tensors need not be encrypted.
  bool same_host = false;
  // Tensors go through shared memory between processes that find each other on one host.
  bool shares_memory = false;
  // The secret is the user's private one, which other hosts cannot be expected to have.
  bool is_private = false;
};

// A ZeroMQ context, and the keys that guard its TCP sockets. It must outlive them.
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
  // Both are null if the channel shares no memory.
  SharedMemory* shared_memory() { return shared_memory_.get(); }
  Arena* arena();

  // From now on `socket` admits only those who know the secret. The channel must have keys.
  void Guard(zmq::socket_t& socket, int port);

 private:
  const Purpose purpose_;
  const bool has_private_secret_;
  std::optional<JobKeys> keys_;
  std::unique_ptr<SharedMemory> shared_memory_;
  zmq::context_t context_;
  std::once_flag zap_started_;
  std::thread zap_;
};

// Heartbeats have a context, and so an I/O thread, that no tensor can hold up.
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
