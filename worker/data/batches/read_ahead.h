#pragma once

#include <memory>

#include "worker/data/batches/batches.h"

namespace kvtrain {

// Reads the next sparse batches on a thread of its own, and merges their ids for `processors`.
std::unique_ptr<Batches> ReadAhead(std::unique_ptr<Batches> batches, size_t processors);

}  // namespace kvtrain
