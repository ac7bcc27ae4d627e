#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace kvtrain::blob {

// A file that grows at its end, and has one writer at a time.
//
// An object cannot be appended to. So a remote log is kept in memory, and a thread uploads it whole
// every few seconds, and when it is destroyed.
class LogFile {
 public:
  // With kNumbered, a remote log that has grown large goes on in PATH.1, then in PATH.2 and so on.
  enum class Overflow : uint8_t { kNone, kNumbered };

  // Keeps what the file holds, and makes its folder if need be.
  static absl::StatusOr<std::unique_ptr<LogFile>> Open(const std::filesystem::path& path,
                                                       Overflow overflow);
  virtual ~LogFile() = default;

  // Never waits for a network.
  virtual absl::Status Write(std::string_view bytes) = 0;
  // Returns once all that was written would outlive this process.
  virtual absl::Status Flush() = 0;
};

}  // namespace kvtrain::blob
