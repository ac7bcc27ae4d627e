// A mark on the servers, which says that their values are a checkpoint's or later. A worker that
// replaces one killed during `resume` would otherwise pair a saved position with first values.
#pragma once

#include <string>

#include "kvstore/kvstore.h"

namespace kvtrain::checkpoint {

// All workers of an assembly call it.
absl::Status SetAnchor(KVStore& kv);

// Other workers may still be loading from `folder`, so this waits for up to the timeout.
absl::Status AwaitAnchor(KVStore& kv, const Options& options, const std::string& folder);

}  // namespace kvtrain::checkpoint
