#pragma once

#include <cstdint>
#include <memory>

#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// The rows of a Parquet or Arrow file, from the one at index `first` on.
absl::StatusOr<std::unique_ptr<RowReader>> OpenColumnarRows(const Layout& layout, uint64_t first,
                                                            const RowReader::Options& options);

}  // namespace kvtrain
