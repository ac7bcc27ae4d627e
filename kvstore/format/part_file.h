// The safetensors files of a checkpoint, each known by its size and checksum.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/tensor_file.h"

namespace kvtrain::checkpoint {

struct PartFile {
  // The file's name within the checkpoint's folder.
  std::string name;
  uint64_t bytes = 0;
  std::string checksum;
};

// The 64-bit XXH3 hash, as 16 hexadecimal digits.
std::string ChecksumOf(std::string_view bytes);

// Returns 16 random hexadecimal digits, for a file name that no other process will choose.
std::string RandomName();

// Returns once the file is synced.
absl::StatusOr<PartFile> WritePart(const std::filesystem::path& path, SafetensorsWriter& tensors);

// Both return DataLoss, naming the file, if it is damaged. OpenPart checks only the size and the
// header, and OpenVerifiedPart the checksum too.
absl::StatusOr<TensorFile> OpenPart(const std::filesystem::path& checkpoint, const PartFile& part);
absl::StatusOr<TensorFile> OpenVerifiedPart(const std::filesystem::path& checkpoint,
                                            const PartFile& part);

absl::Status Damaged(const std::filesystem::path& file, const std::string& cause);

}  // namespace kvtrain::checkpoint
