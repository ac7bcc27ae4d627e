// The restored marker says that the servers' values are those of a checkpoint, or newer. Without
// it, a worker that replaces one killed during `resume` could go on from the checkpoint's position
// while the servers still had the initial values.
#pragma once

#include <string>

#include "kvstore/checkpoint/participant.h"

namespace kvtrain::checkpoint {

// Every worker of a CheckpointGroup calls it.
absl::Status SetRestoredMarker(Participant& self);

// Other workers may still be loading from `folder`, so this waits while the job makes progress. If
// the marker is never set, the error is Unavailable, since only starting the job again can help.
absl::Status AwaitRestoredMarker(Participant& self, const std::string& folder);

}  // namespace kvtrain::checkpoint
