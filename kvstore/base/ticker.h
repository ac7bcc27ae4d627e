#pragma once

#include "kvstore/base/time.h"

namespace kvtrain {

// Tells a fast loop when a periodic job is due.
class Ticker {
 public:
  Ticker(Duration interval, Time start) : interval_(interval), next_(start + interval) {}

  bool IsDue(Time now) {
    if (now < next_) return false;
    next_ = now + interval_;
    return true;
  }
  Time next() const { return next_; }

 private:
  Duration interval_;
  Time next_;
};

}  // namespace kvtrain
