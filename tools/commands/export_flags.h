// The flag that `train` and `checkpoint export` share.
#pragma once

#include "absl/status/statusor.h"
#include "kvstore/format/row_export.h"

namespace kvtrain {

// Reads --export-dtype.
absl::StatusOr<ExportType> ReadExportType();

}  // namespace kvtrain
