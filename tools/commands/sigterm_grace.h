// Kubernetes, Slurm and a terminal signal every role at once, but the workers need the others to
// save.
#pragma once

#include "kvstore/base/time.h"

namespace kvtrain {

// From now on, the first SIGTERM, SIGINT or SIGHUP ends this process only after `grace`. Any thread
// may call it.
void OutlastSigterm(Duration grace);

// Dies of a signal that was put off, if there was one.
void HonourSigterm();

}  // namespace kvtrain
