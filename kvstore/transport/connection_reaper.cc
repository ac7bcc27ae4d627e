#include "kvstore/transport/connection_reaper.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "kvstore/transport/tcp_activity.h"

namespace kvtrain {
namespace {

constexpr Duration kSweepInterval = std::chrono::seconds(1);
// Longer than a dialer's patience, so this decides only where just the way here is dead.
constexpr Duration kSilenceOfTheDead = std::chrono::milliseconds(10 * kPingIntervalMs);

}  // namespace

size_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

ConnectionReaper::ConnectionReaper(zmq::context_t& context, zmq::socket_t& socket,
                                   const Limits& limits)
    : limits_(limits),
      monitor_(context, socket, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED),
      thread_([this] { Run(); }) {}

ConnectionReaper::~ConnectionReaper() {
  stop_.Signal();
  thread_.join();
}

void ConnectionReaper::Prove(int descriptor) {
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(descriptor);
  if (found != connections_.end() && !std::exchange(found->second.proven, true)) --unproven_;
}

void ConnectionReaper::Run() {
  std::array items = {monitor_.PollItem(), stop_.PollItem()};
  for (Time sweep = limits_.pings ? Time() : kNever; !IsReadable(items[1]); Poll(items, sweep)) {
    const std::lock_guard lock(mutex_);
    TakeEvents();
    if (unproven_ > limits_.max_unproven) CloseMostIdle();
    if (Clock::now() < sweep) continue;
    CloseSilent();
    sweep = Clock::now() + kSweepInterval;
  }
}

void ConnectionReaper::TakeEvents() {
  while (const std::optional<SocketMonitor::Event> event = monitor_.Next()) {
    Forget(event->value);
    if (event->kind != ZMQ_EVENT_ACCEPTED) continue;
    connections_[event->value] = {};
    ++unproven_;
  }
}

// Those that have never sent a byte go first, since a peer greets at once.
void ConnectionReaper::CloseMostIdle() {
  std::vector<std::tuple<bool, Duration, int>> idlest_first;
  for (const auto& [descriptor, connection] : connections_) {
    if (connection.proven) continue;
    const TcpActivity activity = ActivityOf(descriptor).value_or(TcpActivity{});
    idlest_first.emplace_back(activity.has_received, -activity.silence, descriptor);
  }
  std::sort(idlest_first.begin(), idlest_first.end());
  // Many at once, so that a flood does not cost a sort for each connection.
  idlest_first.resize(idlest_first.size() - limits_.max_unproven * 3 / 4);
  for (const auto& entry : idlest_first) Close(std::get<int>(entry));
}

// It takes two sweeps, since after a pause of this process the silence was its own.
void ConnectionReaper::CloseSilent() {
  std::vector<int> dead;
  for (auto& [descriptor, connection] : connections_) {
    const std::optional<TcpActivity> activity = ActivityOf(descriptor);
    const bool silent =
        activity && activity->has_received && activity->silence >= kSilenceOfTheDead;
    if (std::exchange(connection.was_silent, silent) && silent) dead.push_back(descriptor);
  }
  for (const int descriptor : dead) Close(descriptor);
}

// The descriptor is ZeroMQ's, which closes it when it sees the end. It announces that first, so
// the events show whether the number still means this connection.
void ConnectionReaper::Close(int descriptor) {
  TakeEvents();
  if (connections_.contains(descriptor)) shutdown(descriptor, SHUT_RDWR);
  Forget(descriptor);
}

void ConnectionReaper::Forget(int descriptor) {
  const auto node = connections_.extract(descriptor);
  if (node && !node.mapped().proven) --unproven_;
}

}  // namespace kvtrain
