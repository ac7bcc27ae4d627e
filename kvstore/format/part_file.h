// The safetensors files of a checkpoint, each known by its size and checksum.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kvstore/blob/blob.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/tensor_file.h"

namespace kvtrain::checkpoint {

struct PartFile {
  // The file's name within the checkpoint's folder.
  std::string name;
  uint64_t bytes = 0;
  std::string checksum;
  // For a partition: some of its shards hold only what has changed since the checkpoint's base.
  bool is_delta = false;
};

// The 64-bit XXH3 hash, as 16 hexadecimal digits.
std::string ChecksumOf(std::string_view bytes);

// Returns 16 random hexadecimal digits, for a file name that no other process will choose.
std::string RandomName();

// Returns once the file is synced.
absl::StatusOr<PartFile> WritePart(const std::filesystem::path& path, SafetensorsWriter& tensors);

// These return DataLoss, naming the file, if it is missing or damaged. The first checks only its
// size, and OpenPart its header too.
absl::StatusOr<std::shared_ptr<const blob::Reader>> OpenPartReader(
    const std::filesystem::path& checkpoint, const PartFile& part);
absl::Status VerifyPart(const std::filesystem::path& checkpoint, const PartFile& part);
absl::StatusOr<TensorFile> OpenPart(const std::filesystem::path& checkpoint, const PartFile& part);
absl::StatusOr<TensorFile> OpenVerifiedPart(const std::filesystem::path& checkpoint,
                                            const PartFile& part);

absl::Status Damaged(const std::filesystem::path& file, const std::string& cause);
// A file that is missing is damage, and so is a local one that cannot be read. An object store that
// fails or refuses is not, since the checkpoint before would be the wrong one to take.
absl::Status ReadError(const std::filesystem::path& file, const absl::Status& status);

}  // namespace kvtrain::checkpoint
