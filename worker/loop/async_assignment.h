// Assigns batches to asynchronous workers: each gets as many as it can do in the same time, so that
// none waits long for a slower one at the next sync.
#pragma once

#include <span>

#include "worker/loop/plan.h"

namespace kvtrain::loop {

// Updates `next.seconds_per_batch` and `next.sync_seconds` from the reports after a kTrain phase.
void MeasureSpeeds(const RunSpec& spec, std::span<const WorkerStatus> statuses, Plan& next);

// Sets `plan.ranges`. Returns false, having done nothing, if no present worker's speed is known.
bool AssignBySpeed(const RunSpec& spec, const Plan& last, Plan& plan);

}  // namespace kvtrain::loop
