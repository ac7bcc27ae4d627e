// Kubernetes and Slurm send SIGTERM to every role at once, but the workers need the others to save.
#pragma once

#include "kvstore/base/time.h"

namespace kvtrain {

// From now on, the first SIGTERM ends this process only after `grace`. Any thread may call it.
void OutlastSigterm(Duration grace);

// Dies of a SIGTERM that was put off, if there was one.
void HonourSigterm();

}  // namespace kvtrain
