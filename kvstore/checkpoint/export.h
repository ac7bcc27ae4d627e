#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "kvstore/format/row_export.h"

namespace kvtrain::checkpoint {

// Exports a checkpoint's values in the layout of model.safetensors, with the tensors and metadata
// from the lowest rank's extra. Its memory does not grow with the keys. Either path may be remote.
absl::Status Export(const std::filesystem::path& checkpoint, const std::filesystem::path& out,
                    ExportType table_type = ExportType::kFloat32);

}  // namespace kvtrain::checkpoint
