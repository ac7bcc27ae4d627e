// The checksums in an exported model's metadata. docs/checkpoints.md specifies them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/format/safetensors.h"

namespace kvtrain {

class TensorFile;

// The metadata of every exported model has it.
constexpr const char* kModelFormatKey = "kvtrain_format";

// Adds the checksums. `hashes` has the XXH3 of each tensor's bytes, in the order of `tensors`.
void AddModelChecksums(const std::vector<TensorExtent>& tensors,
                       const std::vector<uint64_t>& hashes,
                       std::map<std::string, std::string>& metadata);

// False for a model of format 1 that was exported without them.
bool HasModelChecksums(const TensorFile& file);

// Reads the whole file once, and leaves none of it resident. Errors give only the cause.
absl::Status VerifyModel(const TensorFile& file);

}  // namespace kvtrain
