// The safetensors files of a checkpoint, each known by its size and checksum.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kvstore/format/tensor_file.h"
#include "kvstore/format/tensor_stream.h"

namespace kvtrain::checkpoint {

struct PartFile {
  // Within the checkpoint's folder.
  std::string name;
  uint64_t bytes = 0;
  std::string checksum;
};

// XXH3's 64 bits, as 16 hexadecimal digits.
std::string ChecksumOf(std::string_view bytes);

// For names that no other process will choose.
std::string RandomName();

// Returns once the file is synced.
absl::StatusOr<PartFile> WritePart(const std::filesystem::path& path, TensorStream& tensors);

// These two give DataLoss, naming the file. The first checks only its size and its header.
absl::StatusOr<TensorFile> OpenPart(const std::filesystem::path& checkpoint, const PartFile& part);
absl::StatusOr<TensorFile> OpenVerifiedPart(const std::filesystem::path& checkpoint,
                                            const PartFile& part);

absl::Status Damaged(const std::filesystem::path& file, const std::string& cause);

}  // namespace kvtrain::checkpoint
