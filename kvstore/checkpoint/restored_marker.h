// The restored marker says that the servers' values are a checkpoint's or later. Without it, a
// worker that replaces one killed during `resume` could pair a saved position with first values.
#pragma once

#include <string>

#include "kvstore/kvstore.h"

namespace kvtrain::checkpoint {

// Every worker of a CheckpointGroup calls it.
absl::Status SetRestoredMarker(KVStore& kv, Session& session);

// Other workers may still be loading from `folder`, so this waits while the job makes progress. If
// none is, the error is Unavailable, since only starting the job again can help.
absl::Status AwaitRestoredMarker(KVStore& kv, Session& session, const std::string& folder);

}  // namespace kvtrain::checkpoint
