// The checksums in an exported model's metadata. docs/checkpoints.md specifies them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/tensor_index.h"

namespace kvtrain {

class TensorFile;

// This metadata key marks a safetensors file as an exported model.
constexpr const char* kModelFormatKey = "kvtrain_format";

// Adds the checksums. `hashes` has the XXH3 of each tensor's bytes, in the order of `tensors`.
void AddModelChecksums(const std::vector<TensorExtent>& tensors,
                       const std::vector<uint64_t>& hashes,
                       std::map<std::string, std::string>& metadata);

// False for a model of format 1 that was exported without checksums.
bool HasModelChecksums(const TensorFile& file);

// Checks the checksums. It reads the whole file once, and leaves none of it resident. Errors do not
// name the file.
absl::Status VerifyModel(const TensorFile& file);
// The same for a file that is not mapped. `on_progress` is called after each few megabytes.
absl::Status VerifyModel(const blob::Reader& file, const TensorIndex& index,
                         absl::FunctionRef<void()> on_progress);

}  // namespace kvtrain
