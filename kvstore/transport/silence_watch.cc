#include "kvstore/transport/silence_watch.h"

#include <algorithm>

#include "kvstore/transport/tcp_activity.h"

namespace kvtrain {
namespace {

constexpr Duration kPatienceForPings = std::chrono::milliseconds(8 * kPingIntervalMs);
// A liveness period has ten heartbeats, so a node is back well within it.
constexpr int kMaxUnansweredHeartbeats = 3;
constexpr Duration kPatienceForAnswers = std::chrono::milliseconds(500);
constexpr int kMaxPatienceFactor = 16;

}  // namespace

SilenceWatch::SilenceWatch(Channel& channel, zmq::socket_t& socket)
    : first_patience_(channel.purpose() == Channel::Purpose::kData ? kPatienceForPings
                                                                   : kPatienceForAnswers),
      patience_(first_patience_) {
  if (channel.purpose() == Channel::Purpose::kControl) return;
  monitor_.emplace(channel.context(), socket, ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED);
}

bool SilenceWatch::ShouldRedial(Time now) {
  if (!(monitor_ ? HasNoPings() : HasNoAnswers(now))) return false;
  patience_ = std::min(2 * patience_, kMaxPatienceFactor * first_patience_);
  descriptor_ = -1;
  unanswered_ = 0;
  return true;
}

void SilenceWatch::OnAnswer() {
  patience_ = first_patience_;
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
  return activity && activity->silence >= patience_;
}

bool SilenceWatch::HasNoAnswers(Time now) {
  if (unanswered_++ == 0) first_unanswered_ = now;
  return unanswered_ >= kMaxUnansweredHeartbeats && now - first_unanswered_ >= patience_;
}

}  // namespace kvtrain
