#pragma once

#include <algorithm>
#include <chrono>

#include "kvstore/base/time.h"

namespace kvtrain::loop {

// Says when a run that follows a stream may publish again. The interval counts from the start of
// the last save, so what arrives after a quiet spell is published at once.
class PublishTimer {
 public:
  explicit PublishTimer(Duration interval) : interval_(interval) {}

  void OnStart() { next_ = Clock::now() + interval_; }

  // A save that keeps failing is tried half as often each time.
  void OnEnd(bool succeeded) {
    constexpr Duration kShortestPause = std::chrono::seconds(1);
    constexpr Duration kLongestPause = std::chrono::minutes(1);
    pause_ = succeeded ? Duration() : std::clamp(2 * pause_, kShortestPause, kLongestPause);
    next_ = std::max(next_, Clock::now() + pause_);
  }

  // While the last save is being written, it is the time until the next look at that.
  Duration TimeLeft(bool is_saving) const {
    constexpr Duration kLookInterval = std::chrono::milliseconds(20);
    return std::max(next_ - Clock::now(), is_saving ? kLookInterval : Duration());
  }

 private:
  const Duration interval_;
  Duration pause_{};
  Time next_;
};

}  // namespace kvtrain::loop
