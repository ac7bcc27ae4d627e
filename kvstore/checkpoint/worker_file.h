// A worker's file in a checkpoint: its extra, and what it keeps of each key between pushes.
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

absl::StatusOr<WorkerFile> WriteWorkerFile(const std::filesystem::path& draft, uint32_t rank,
                                           Catalog& catalog,
                                           const std::optional<std::string>& extra);

// Concerns the keys that the checkpoint has. Without `rank`, or if that has no file, they start
// anew.
absl::Status LoadWorkerFile(const std::filesystem::path& checkpoint, const Manifest& manifest,
                            std::optional<uint32_t> rank, Catalog& catalog);

absl::StatusOr<std::string> ExtraIn(const std::filesystem::path& checkpoint,
                                    const Manifest& manifest, uint32_t rank);

}  // namespace kvtrain::checkpoint
