#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "kernels/random.h"
#include "kvstore/base/time.h"
#include "kvstore/wire/message.h"

namespace kvtrain::sim {

// How often each kind of fault or event has happened, by name.
using Tally = std::map<std::string, uint64_t>;

// Carries messages between numbered nodes in virtual time. Its seed picks how often it drops,
// duplicates, delays and reorders them, and cuts connections.
class FaultyNetwork {
 public:
  struct Delivery {
    size_t from;
    size_t to;
    // Between workers and servers: the queue whose connection it is.
    size_t queue;
    absl::StatusOr<Message> message;
  };

  FaultyNetwork(Random random, Tally& tally);

  void Send(size_t from, size_t to, const Message& message, Time now, size_t queue = 0);
  Time NextArrival() const { return in_flight_.empty() ? kNever : in_flight_.begin()->first; }
  std::optional<Delivery> Receive(Time now);

  // Drops messages in this direction only.
  void Cut(size_t from, size_t to, Time until) { connections_[{from, to}].cut_until = until; }
  // No new faults from now on.
  void Heal() { rates_ = {}; }

  // A hash of every message's time, ends and size. Its bytes may hold a checkpoint's random names.
  uint64_t trace() const { return trace_; }

 private:
  struct Rates {
    double drop = 0;
    double duplicate = 0;
    double delay = 0;
    double cut = 0;
  };

  struct Connection {
    Time cut_until;
    // By queue, since each has a connection of its own.
    std::map<size_t, Time> last_arrival;
  };

  Duration UpTo(Duration longest) { return Duration(random_.Below(longest.count())); }

  Random random_;
  Rates rates_;
  Duration latency_;
  std::map<std::pair<size_t, size_t>, Connection> connections_;
  std::multimap<Time, Delivery> in_flight_;
  Tally& tally_;
  uint64_t trace_ = 0;
};

}  // namespace kvtrain::sim
