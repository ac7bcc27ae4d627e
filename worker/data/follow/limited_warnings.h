#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kvstore/base/time.h"
#include "kvstore/options.h"

namespace kvtrain {

// Passes on up to 100 warnings an hour and counts the rest, for those that a run of months could
// give without end.
class LimitedWarnings {
 public:
  // `subject` ends the warning that gives the count, as in "12 more SUBJECT".
  LimitedWarnings(WarningHandler on_warning, const char* subject)
      : on_warning_(std::move(on_warning)), subject_(subject) {}
  LimitedWarnings(const LimitedWarnings&) = delete;
  LimitedWarnings& operator=(const LimitedWarnings&) = delete;
  ~LimitedWarnings() { EndHour(); }

  void Add(const std::string& warning) {
    Tick();
    if (count_ == 0) hour_end_ = Clock::now() + std::chrono::hours(1);
    if (++count_ <= kPerHour) on_warning_(warning);
  }

  // Gives the count, if the hour is over.
  void Tick() {
    if (count_ > 0 && Clock::now() >= hour_end_) EndHour();
  }

 private:
  static constexpr uint64_t kPerHour = 100;

  void EndHour() {
    if (count_ > kPerHour) on_warning_(absl::StrCat(count_ - kPerHour, " more ", subject_));
    count_ = 0;
  }

  const WarningHandler on_warning_;
  const char* const subject_;
  uint64_t count_ = 0;
  Time hour_end_;
};

}  // namespace kvtrain
