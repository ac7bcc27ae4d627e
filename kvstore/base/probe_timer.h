#pragma once

#include <algorithm>

#include "kvstore/base/time.h"

namespace kvtrain {

// Times the probes that ask a peer what it has received, with exponential backoff.
class ProbeTimer {
 public:
  Time next() const { return next_; }
  // Whether the last probes have gone unanswered.
  bool silent() const { return unanswered_ > 2; }

  void Restart(Time now) {
    interval_ = kFirst;
    next_ = now + interval_;
  }
  void Expire(Time now) {
    Restart(now);
    next_ = now;
  }
  void OnProbe(Time now) {
    ++unanswered_;
    interval_ = std::min(2 * interval_, kSlowest);
    next_ = now + interval_;
  }
  void OnAnswer() { unanswered_ = 0; }

 private:
  static constexpr Duration kFirst = std::chrono::milliseconds(20);
  static constexpr Duration kSlowest = std::chrono::milliseconds(500);

  Time next_;
  Duration interval_ = kFirst;
  int unanswered_ = 0;
};

}  // namespace kvtrain
