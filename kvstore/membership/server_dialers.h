#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvstore/transport/dialer.h"

namespace kvtrain {

// Connections to a job's servers, each made when it is first used.
class ServerDialers {
 public:
  ServerDialers(Network& network, const proto::Membership& membership);

  // Closes the connections to servers that have left the job.
  void OnMembership(const proto::Membership& membership);

  // If the server has been `silent`, its name is looked up again.
  void Send(size_t server, const Message& message, bool silent);
  bool SharesMemory(size_t server) const;

  // AddPollItems adds an item for each connection. After Poll, and before any other call, Receive
  // takes those items, calls take(server, message) for each message, and returns the first error.
  void AddPollItems(std::vector<zmq::pollitem_t>& items);
  template <typename Take>
  absl::Status Receive(std::span<const zmq::pollitem_t> items, Take take) {
    auto item = items.begin();
    for (size_t server = 0; server < peers_.size(); ++server) {
      std::optional<Dialer>& dialer = peers_[server].dialer;
      if (!dialer || item++->revents == 0) continue;
      while (const auto message = dialer->Receive()) {
        if (absl::Status taken = take(server, *message); !taken.ok()) return taken;
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Peer {
    uint64_t incarnation = 0;
    std::string address;
    std::optional<Dialer> dialer;
  };

  Network& network_;
  std::vector<Peer> peers_;
};

}  // namespace kvtrain
