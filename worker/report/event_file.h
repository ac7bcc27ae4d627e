#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "kvstore/blob/log_file.h"
#include "proto/event.pb.h"

namespace kvtrain {

// The checksum of a TFRecord: CRC-32C, rotated and offset.
uint32_t MaskedCrc(std::string_view bytes);

// Writes scalars in the format that TensorBoard reads.
class EventFile {
 public:
  static bool IsNamed(const std::filesystem::path& path);
  // Cuts the folder's files short at their first event of `step` or later, or at a torn one.
  static absl::Status DropFrom(const std::filesystem::path& folder, uint64_t step);

  static absl::StatusOr<EventFile> Create(const std::filesystem::path& folder);

  absl::Status AddScalar(std::string_view tag, uint64_t step, double value);
  absl::Status Flush() { return file_->Flush(); }

 private:
  explicit EventFile(std::unique_ptr<blob::LogFile> file) : file_(std::move(file)) {}

  absl::Status Write(proto::Event& event);

  std::unique_ptr<blob::LogFile> file_;
  // These are reused, so that writing a scalar between two steps allocates nothing.
  proto::Event scalar_;
  std::string record_;
};

}  // namespace kvtrain
