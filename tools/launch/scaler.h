#pragma once

#include <cstdint>

#include "proto/control.pb.h"
#include "tools/launch/process_slots.h"

namespace kvtrain {

// Starts and dismisses processes until the job has the size that `kvtrain scale` has asked for. It
// does not hold the job to that size afterwards.
class Scaler {
 public:
  // `size` keeps what has been asked for, so that a job that starts again gets back to it.
  Scaler(ProcessSlots& slots, proto::ScaleRequest& size)
      : slots_(slots), size_(size), workers_(size.workers()), servers_(size.servers()) {}

  // Call it with each status of a running job. New workers need others that would admit them.
  void OnReport(const proto::StatusReport& report, bool admits_workers);

 private:
  // Returns whether the role now has `wanted` processes that are to stay.
  bool Resize(proto::Role role, int wanted);

  ProcessSlots& slots_;
  proto::ScaleRequest& size_;
  // The sizes that are still to be reached, or 0.
  uint32_t workers_;
  uint32_t servers_;
};

}  // namespace kvtrain
