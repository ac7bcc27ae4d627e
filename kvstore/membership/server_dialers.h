#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "kvstore/transport/dialer.h"

namespace kvtrain {

// Connections to the queues of a job's servers, each made when it is first used. They are numbered
// as by Assignment::LinkTo.
class ServerDialers {
 public:
  ServerDialers(Network& network, const Assignment& assignment);

  // Closes the connections to servers that have left the job.
  void OnMembership(const proto::Membership& membership);

  // If the server has been `silent`, its name is looked up again.
  void Send(size_t link, const Message& message, bool silent);
  bool SharesMemory(size_t link) const;

  // AddPollItems adds an item for each connection. After Poll, and before any other call, Receive
  // takes those items, calls take(link, message) for each message, and returns the first error.
  void AddPollItems(std::vector<zmq::pollitem_t>& items);
  template <typename Take>
  absl::Status Receive(std::span<const zmq::pollitem_t> items, Take take) {
    auto item = items.begin();
    for (size_t link = 0; link < peers_.size(); ++link) {
      std::optional<Dialer>& dialer = peers_[link].dialer;
      if (!dialer || item++->revents == 0) continue;
      while (const auto message = dialer->Receive()) {
        if (absl::Status taken = take(link, *message); !taken.ok()) return taken;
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

  void Dial(size_t link);

  Network& network_;
  const size_t queues_;
  std::vector<Peer> peers_;
};

}  // namespace kvtrain
