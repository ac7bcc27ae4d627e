// Kubernetes, Slurm and a terminal signal every role at once, but the workers can save only while
// the servers and the scheduler are still there.
#pragma once

#include "kvstore/base/time.h"

namespace kvtrain {

// From now on, the first SIGTERM, SIGINT or SIGHUP ends this process only after `grace`. Any thread
// may call it.
void DeferStopSignals(Duration grace);

// Makes RaiseDeferredSignal raise SIGTERM, unless another signal was deferred.
void DeferSigterm();
bool HasDeferredSigterm();
// Starts the wait after a deferred signal again.
void RenewGrace();

// If a signal was deferred, ends this process with it.
void RaiseDeferredSignal();

}  // namespace kvtrain
