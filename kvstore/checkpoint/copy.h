#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace kvtrain::checkpoint {

// Writes a whole checkpoint into the new folder `out`, with the same contents as `checkpoint` has
// together with its bases. Rows that were dropped or replaced along the chain are not copied.
absl::Status Copy(const std::filesystem::path& checkpoint, const std::filesystem::path& out);

}  // namespace kvtrain::checkpoint
