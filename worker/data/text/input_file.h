#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {

// A file or an object, plain or gzip. Errors give the cause, and leave it to the caller to say
// where.
//
// It calls inflate, not gzread, so that workers can start in the middle of a gzip file.
class InputFile {
 public:
  class Inflater;

  // A position to resume reading from. In a gzip file it holds about 40 kB of inflate's state.
  struct Position {
    uint64_t offset = 0;
    std::shared_ptr<const Inflater> inflater;
  };

  static absl::StatusOr<InputFile> Open(const std::string& path);
  static absl::StatusOr<InputFile> Open(const std::string& path, const Position& position);

  // Returns how many bytes it read: at most `size`, and 0 only at the end of the file.
  absl::StatusOr<size_t> Read(void* out, unsigned size);

  // Where the next Read starts.
  Position Tell() const;

 private:
  InputFile() = default;

  absl::Status Refill();
  absl::StatusOr<size_t> Inflate(void* out, unsigned size);

  // One of these is set. A local file is read as a stream, since it may be a pipe.
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  std::shared_ptr<const blob::Reader> object_;
  // The file's bytes from offset_ on are in buffer_ from start_ on.
  uint64_t offset_ = 0;
  std::vector<unsigned char> buffer_;
  size_t start_ = 0;
  // Null for a plain file.
  std::shared_ptr<Inflater> inflater_;
};

}  // namespace kvtrain
