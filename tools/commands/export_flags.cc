#include "tools/commands/export_flags.h"

#include <gflags/gflags.h>

#include "kvstore/base/status.h"

DEFINE_string(export_dtype, "fp32",
              "TYPE: of the exported tables' rows: fp32 (default), bf16 or int8");

namespace kvtrain {

absl::StatusOr<ExportType> ReadExportType() {
  absl::StatusOr<ExportType> type = ExportTypeNamed(FLAGS_export_dtype);
  KVTRAIN_TRY(Within("--export-dtype", type.status()));
  return type;
}

}  // namespace kvtrain
