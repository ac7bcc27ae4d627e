// Fills a partition from a checkpoint, which may have had another number of partitions. Shards of
// keys that the checkpoint lacks are left alone.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "kvstore/checkpoint/chain.h"
#include "server/checkpoint/stored_shard.h"

namespace kvtrain {

// Verifies this partition's share of the files, and that they have what it would load.
absl::Status CheckPartitionFiles(const std::shared_ptr<const checkpoint::Chain>& chain,
                                 const PartitionContents& contents);

absl::Status LoadPartition(const std::shared_ptr<const checkpoint::Chain>& chain,
                           const PartitionContents& contents, Restoring what);

}  // namespace kvtrain
