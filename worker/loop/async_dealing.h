// How asynchronous workers get their batches: each as many as it can do in the same time, so that
// none waits long for a slower one at the next roll call.
#pragma once

#include <span>

#include "worker/loop/plan.h"

namespace kvtrain::roll {

// Renews `next.paces` and `next.lag` from the answers after a stretch of training.
void MeasurePaces(const RunSpec& course, std::span<const Answer> answers, Plan& next);

// Sets `plan.stints`. Returns false, having done nothing, if no present worker's pace is known.
bool DealByPace(const RunSpec& course, const Plan& last, Plan& plan);

}  // namespace kvtrain::roll
