#pragma once

#include <memory>

#include "worker/data/batches/batches.h"
#include "worker/data/tabular/block_reader.h"

namespace kvtrain {

// Reads the files anew for each pass. A worker reads only its shard of the blocks, several at a
// time, and shuffles their records within a buffer of `buffer_records`.
std::shared_ptr<const Source> StreamTables(std::shared_ptr<const TabularDataset> tables,
                                           Holdout side, size_t buffer_records);

}  // namespace kvtrain
