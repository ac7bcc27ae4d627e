// Gives a Data its training and validation examples, from files that have had their first pass.
#pragma once

#include <cstddef>

#include "worker/data/load/data.h"
#include "worker/data/tabular/block_reader.h"

namespace kvtrain {

// The size of the shuffling buffer. Files with no more records are held in memory.
size_t BufferRecords(const DataOptions& options, const TabularDataset& tables);

// Also holds out the validation examples, if the options ask for that.
absl::Status SetTrainingSide(const DataOptions& options, TabularDataset tables, Data& data);
absl::Status SetValidationSide(const DataOptions& options, TabularDataset tables, Data& data);

}  // namespace kvtrain
