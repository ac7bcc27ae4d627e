#include "tests/sim/network.h"

#include <algorithm>

#include "tests/support/cores.h"

namespace kvtrain::sim {

using namespace std::chrono_literals;

FaultyNetwork::FaultyNetwork(Random random, Tally& tally)
    : random_(random), latency_(10us + UpTo(20ms)), tally_(tally) {
  // Each fault is absent from some runs, so that it cannot hide what another would show.
  const auto rate = [this](double max_rate) {
    return random_.Below(4) == 0 ? 0 : max_rate * random_.Unit();
  };
  rates_ = {rate(0.25), rate(0.2), rate(0.3), rate(0.01)};
}

void FaultyNetwork::Send(size_t from, size_t to, const Message& message, Time now, size_t queue) {
  for (const uint64_t word :
       {uint64_t(now.time_since_epoch().count()), from, to, message.WireBytes()}) {
    trace_ = Scramble(trace_ ^ word);
  }
  // Heartbeats meet fewer faults, because ten lost in a row would rightly end the job.
  const bool is_data = !message.header.has_heartbeat() && !message.header.has_job();
  const auto happens = [&](double rate) { return random_.Unit() < (is_data ? rate : rate / 4); };

  Connection& connection = connections_[{from, to}];
  if (now >= connection.cut_until && happens(rates_.cut)) {
    connection.cut_until = now + UpTo(2s);
    Time& back = connections_[{to, from}].cut_until;
    if (random_.Below(2) == 0) back = std::max(back, connection.cut_until);
  }
  if (now < connection.cut_until) {
    ++tally_["cuts"];
    return;
  }
  if (happens(rates_.drop)) {
    ++tally_["drops"];
    return;
  }
  Time arrival = std::max(connection.last_arrival[queue], now + UpTo(latency_));
  if (happens(rates_.delay)) {
    arrival += UpTo(10 * latency_);
    ++tally_["delays"];
  } else {
    connection.last_arrival[queue] = arrival;
  }
  in_flight_.emplace(arrival, Delivery{from, to, queue, OverTheWire(message)});
  if (happens(rates_.duplicate)) {
    ++tally_["duplicates"];
    in_flight_.emplace(arrival + UpTo(random_.Below(2) == 0 ? latency_ : 3s),
                       Delivery{from, to, queue, OverTheWire(message)});
  }
}

std::optional<FaultyNetwork::Delivery> FaultyNetwork::Receive(Time now) {
  if (NextArrival() > now) return std::nullopt;
  return std::move(in_flight_.extract(in_flight_.begin()).mapped());
}

}  // namespace kvtrain::sim
