// A worker's file in a checkpoint: its extra, and each key's compression residual and counters.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/format/manifest.h"

namespace kvtrain {
class Catalog;
}

namespace kvtrain::checkpoint {

absl::StatusOr<WorkerFile> WriteWorkerFile(const std::filesystem::path& path, Catalog& catalog,
                                           const std::optional<std::string>& extra);

// Restores the residuals and counters of the keys that the checkpoint has, and returns what ExtraIn
// would. Without `with_state`, or if the rank has no file, they are reset instead. The rank's file
// must have been verified.
absl::StatusOr<std::string> LoadWorkerFile(const std::filesystem::path& checkpoint,
                                           const Manifest& manifest, uint32_t rank, bool with_state,
                                           Catalog& catalog);

// The extra that `rank` saved, or else the lowest rank's, or else "null".
absl::StatusOr<std::string> ExtraIn(const std::filesystem::path& checkpoint,
                                    const Manifest& manifest, uint32_t rank);

}  // namespace kvtrain::checkpoint
