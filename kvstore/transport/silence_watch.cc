#include "kvstore/transport/silence_watch.h"

#include <algorithm>

#include "kvstore/transport/tcp_activity.h"

namespace kvtrain {
namespace {

constexpr Duration kPingTimeout = std::chrono::milliseconds(8 * kPingIntervalMs);
// A liveness period has ten heartbeats, so a node reconnects well before it is declared lost.
constexpr int kMaxUnansweredHeartbeats = 3;
constexpr Duration kAnswerTimeout = std::chrono::milliseconds(500);
constexpr int kMaxBackoffFactor = 16;

}  // namespace

SilenceWatch::SilenceWatch(Channel& channel, zmq::socket_t& socket)
    : initial_timeout_(channel.purpose() == Channel::Purpose::kData ? kPingTimeout
                                                                    : kAnswerTimeout),
      timeout_(initial_timeout_) {
  if (channel.purpose() == Channel::Purpose::kControl) return;
  monitor_.emplace(channel.context(), socket, ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED);
}

bool SilenceWatch::ShouldRedial(Time now) {
  if (!(monitor_ ? HasNoPings() : HasNoAnswers(now))) return false;
  timeout_ = std::min(2 * timeout_, kMaxBackoffFactor * initial_timeout_);
  descriptor_ = -1;
  unanswered_ = 0;
  return true;
}

void SilenceWatch::OnAnswer() {
  timeout_ = initial_timeout_;
  unanswered_ = 0;
}

bool SilenceWatch::HasNoPings() {
  while (const auto event = monitor_ ? monitor_->Next() : std::nullopt) {
    if (event->kind == ZMQ_EVENT_CONNECTED) {
      descriptor_ = event->value;
    } else if (event->value == descriptor_) {
      descriptor_ = -1;
    }
  }
  const std::optional<TcpActivity> activity = ActivityOf(descriptor_);
  return activity && activity->silence >= timeout_;
}

bool SilenceWatch::HasNoAnswers(Time now) {
  if (unanswered_++ == 0) first_unanswered_ = now;
  return unanswered_ >= kMaxUnansweredHeartbeats && now - first_unanswered_ >= timeout_;
}

}  // namespace kvtrain
