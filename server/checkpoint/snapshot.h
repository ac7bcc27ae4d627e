// A partition's stores as bytes in memory, from which another server makes a copy of them.
#pragma once

#include "absl/status/status.h"
#include "kvstore/base/bytes.h"
#include "server/checkpoint/stored_shard.h"

namespace kvtrain {

Bytes SnapshotOf(const PartitionContents& contents);

// Fills new stores, so that they answer every later call just as the originals would.
absl::Status RestoreSnapshot(const PartitionContents& contents, const Bytes& snapshot);

}  // namespace kvtrain
