// The phases of a run that follows a stream. It goes round kPoll, kRead, kTrain and kEndEpoch, and
// leaves that cycle only between two segments: to publish, or to save, export and end.
#pragma once

#include <span>

#include "worker/loop/plan.h"

namespace kvtrain::loop {

// Sets the phase and the stream's state of `next`, which has the rest of the last phase's outcome
// already. `result` is null if that phase is not done.
void AdvanceStream(const Plan& last, std::span<const WorkerStatus> statuses,
                   const PhaseResult* result, Plan& next);

}  // namespace kvtrain::loop
