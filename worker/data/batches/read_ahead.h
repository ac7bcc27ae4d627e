#pragma once

#include <functional>
#include <memory>

#include "worker/data/batches/batches.h"

namespace kvtrain {

// Makes a dataset of a batch's examples.
using CopyBatch = std::function<void(const Batch& batch, Dataset& out)>;

// Reads the next sparse batches on a thread of its own, and merges their ids for `processors`.
// Without `copy` the examples stay as they are.
std::unique_ptr<Batches> ReadAhead(std::unique_ptr<Batches> batches, size_t processors,
                                   CopyBatch copy = {});

}  // namespace kvtrain
