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
constexpr Duration kFloodCheckInterval = std::chrono::milliseconds(50);
// Longer than a dialer's timeout, so it matters only if just the inbound direction is dead.
constexpr Duration kMaxSilence = std::chrono::milliseconds(10 * kPingIntervalMs);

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
      thread_(&ConnectionReaper::Run, this, monitor_.SignalItem()) {}

ConnectionReaper::~ConnectionReaper() {
  stop_.Signal();
  thread_.join();
}

void ConnectionReaper::MarkAuthenticated(int descriptor) {
  const std::lock_guard lock(mutex_);
  if (TakeEvents()) events_taken_.Signal();
  const auto found = connections_.find(descriptor);
  if (found != connections_.end() && !std::exchange(found->second.authenticated, true))
    --unauthenticated_;
}

void ConnectionReaper::Run(zmq::pollitem_t events) {
  std::array items = {stop_.PollItem(), events_taken_.PollItem(), events};
  Time sweep = limits_.pings ? Time() : kNever;
  Time flood_check = kNever;
  for (; !IsReadable(items[0]); Poll(items, std::min(sweep, flood_check))) {
    const std::lock_guard lock(mutex_);
    const Time now = Clock::now();
    events_taken_.Clear();
    TakeEvents();
    if (unauthenticated_ > limits_.max_unauthenticated) CloseMostIdle();
    if (now >= flood_check) {
      CloseFlooding();
      flood_check = kNever;
    }
    if (now >= sweep) {
      CloseSilent();
      sweep = now + kSweepInterval;
    }
    if (limits_.max_unauthenticated_bytes > 0 && unauthenticated_ > 0) {
      flood_check = std::min(flood_check, now + kFloodCheckInterval);
    }
  }
}

bool ConnectionReaper::TakeEvents() {
  bool any = false;
  while (const std::optional<SocketMonitor::Event> event = monitor_.Next()) {
    any = true;
    Forget(event->value);
    if (event->kind != ZMQ_EVENT_ACCEPTED) continue;
    connections_[event->value] = {};
    ++unauthenticated_;
  }
  return any;
}

// ZeroMQ would keep the frames of a message that never ends, without limit.
void ConnectionReaper::CloseFlooding() {
  std::vector<int> flooding;
  for (const auto& [descriptor, connection] : connections_) {
    if (connection.authenticated) continue;
    const TcpActivity activity = ActivityOf(descriptor).value_or(TcpActivity{});
    if (activity.bytes_received > limits_.max_unauthenticated_bytes) flooding.push_back(descriptor);
  }
  for (const int descriptor : flooding) Close(descriptor);
}

// Connections that have never sent a byte go first, since a real peer sends its greeting at once.
void ConnectionReaper::CloseMostIdle() {
  std::vector<std::tuple<bool, Duration, int>> idlest_first;
  for (const auto& [descriptor, connection] : connections_) {
    if (connection.authenticated) continue;
    const TcpActivity activity = ActivityOf(descriptor).value_or(TcpActivity{});
    idlest_first.emplace_back(activity.bytes_received > 0, -activity.silence, descriptor);
  }
  std::sort(idlest_first.begin(), idlest_first.end());
  // A quarter of the limit is freed at once, so that a flood does not cost a sort per connection.
  idlest_first.resize(idlest_first.size() - limits_.max_unauthenticated * 3 / 4);
  for (const auto& entry : idlest_first) Close(std::get<int>(entry));
}

// A connection must be silent in two sweeps, since this process may have been paused before the
// first.
void ConnectionReaper::CloseSilent() {
  std::vector<int> dead;
  for (auto& [descriptor, connection] : connections_) {
    const std::optional<TcpActivity> activity = ActivityOf(descriptor);
    const bool silent =
        activity && activity->bytes_received > 0 && activity->silence >= kMaxSilence;
    if (std::exchange(connection.was_silent, silent) && silent) dead.push_back(descriptor);
  }
  for (const int descriptor : dead) Close(descriptor);
}

// ZeroMQ owns the descriptor, and closes it once it sees the shutdown. It sends an event before it
// closes one, so the events show whether the number still belongs to this connection.
void ConnectionReaper::Close(int descriptor) {
  TakeEvents();
  if (connections_.contains(descriptor)) shutdown(descriptor, SHUT_RDWR);
  Forget(descriptor);
}

void ConnectionReaper::Forget(int descriptor) {
  const auto node = connections_.extract(descriptor);
  if (node && !node.mapped().authenticated) --unauthenticated_;
}

}  // namespace kvtrain
