#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "kernels/random.h"
#include "kvstore/base/time.h"
#include "kvstore/wire/message.h"

namespace kvtrain::sim {

struct FaultCounts {
  uint64_t dropped = 0;
  uint64_t duplicated = 0;
  uint64_t delayed = 0;
  uint64_t cut_off = 0;
};

// Carries messages between numbered nodes in virtual time. Its seed picks how often it drops,
// duplicates, delays and reorders them, and cuts connections.
class FaultyNetwork {
 public:
  struct Delivery {
    size_t from;
    size_t to;
    absl::StatusOr<Message> message;
  };

  explicit FaultyNetwork(Random random);

  void Send(size_t from, size_t to, const Message& message, Time now);
  Time NextArrival() const { return in_flight_.empty() ? kNever : in_flight_.begin()->first; }
  std::optional<Delivery> Receive(Time now);

  // No faults from now on.
  void Heal() { rates_ = {}; }

  const FaultCounts& faults() const { return faults_; }
  // A hash of every header sent, and its time.
  uint64_t trace() const { return trace_; }

 private:
  struct Rates {
    double drop = 0;
    double duplicate = 0;
    double straggle = 0;
    double cut = 0;
  };

  struct Connection {
    Time cut_until;
    Time last_arrival;
  };

  Duration UpTo(Duration longest) { return Duration(random_.Below(longest.count())); }

  Random random_;
  Rates rates_;
  Duration latency_;
  std::map<std::pair<size_t, size_t>, Connection> connections_;
  std::multimap<Time, Delivery> in_flight_;
  FaultCounts faults_;
  uint64_t trace_ = 0;
};

}  // namespace kvtrain::sim
