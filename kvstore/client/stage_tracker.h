#pragma once

#include <cstdint>

#include "proto/control.pb.h"

namespace kvtrain {

// Works out a worker's proto::Stage from its calls, which tells a launcher whether the worker could
// be replaced.
class StageTracker {
 public:
  // A late worker counts as replaceable, since its job has already admitted one.
  explicit StageTracker(bool is_late) : trained_(is_late) {}

  void OnLoad() { since_load_ = kLoaded; }
  // For a push to a key of the program's own.
  void OnPush() {
    trained_ = true;
    if (since_load_ == kLoaded) since_load_ = kPushed;
    if (since_load_ == kPassedBoundary) since_load_ = kAdmitsBetweenSteps;
  }
  // For a barrier or a join at which a restarted worker could enter.
  void OnBoundary() {
    if (since_load_ == kPushed) since_load_ = kPassedBoundary;
  }

  proto::Stage stage() const {
    if (!trained_) return proto::STAGE_SETTING_UP;
    const bool replaceable = since_load_ == kNoLoad || since_load_ == kAdmitsBetweenSteps;
    return replaceable ? proto::STAGE_REPLACEABLE : proto::STAGE_NEEDS_CHECKPOINT;
  }

 private:
  enum SinceLoad : uint8_t { kNoLoad, kLoaded, kPushed, kPassedBoundary, kAdmitsBetweenSteps };

  bool trained_;
  SinceLoad since_load_ = kNoLoad;
};

}  // namespace kvtrain
