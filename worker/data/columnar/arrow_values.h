#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <span>

#include "worker/data/columnar/cell_writer.h"

namespace kvtrain {

// Writes the value or the list at `row`. Of each struct on the way it takes the next of `members`.
void WriteArrowValue(const arrow::Array& array, int64_t row, std::span<const int> members,
                     CellWriter& out);

}  // namespace kvtrain
