#pragma once

#include <algorithm>
#include <chrono>

#include "kvstore/base/time.h"

namespace kvtrain::loop {

constexpr Duration kMinSaveInterval = std::chrono::seconds(5);

// Says when a run should save by the clock, so that those saves take a twentieth of its time.
struct SaveTimer {
  void AddWork(double seconds) { unsaved_seconds += seconds; }

  // A save that keeps failing is tried half as often each time.
  void AddSave(double seconds, bool succeeded) {
    constexpr double kWorkPerSave = 19;
    interval =
        std::max(kWorkPerSave * seconds, succeeded ? 0 : std::max(interval, 2 * unsaved_seconds));
    unsaved_seconds = 0;
  }

  // `seconds` is how long the workers were held.
  void BeginBackgroundSave(double seconds) {
    retry_interval = std::max(interval, 2 * unsaved_seconds);
    AddSave(seconds, /*succeeded=*/true);
  }

  // Writing takes the servers' time too, so it goes on for a fifth of the run at most.
  void EndBackgroundSave(double seconds, bool succeeded) {
    constexpr double kWorkPerWrite = 5;
    interval = std::max(interval, succeeded ? kWorkPerWrite * seconds : retry_interval);
  }

  bool IsDue(Duration min_interval) const {
    return unsaved_seconds >= std::max(interval, Seconds(min_interval));
  }

  double unsaved_seconds = 0;
  // In seconds. The second applies if the save in the background fails.
  double interval = 0;
  double retry_interval = 0;
};

}  // namespace kvtrain::loop
