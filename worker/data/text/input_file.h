#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/blob/blob.h"
#include "worker/data/text/decompressor.h"

namespace kvtrain {

// A file or an object: plain, gzip or zstd. Errors give the cause, and leave it to the caller to
// say where.
class InputFile {
 public:
  // A position to resume reading from, in this process or another. By default, the start.
  struct Position {
    bool is_start() const { return offset == 0 && skip == 0; }

    // Where reading starts in the file, and how many decompressed bytes it then passes over.
    uint64_t offset = 0;
    uint64_t skip = 0;
    Packing packing = Packing::kPlain;
    // About 32 kB, within a gzip member.
    std::shared_ptr<const DeflateState> deflate;
  };

  struct Options {
    // Whether Tell may be called.
    bool keeps_marks = false;
    // For a plain file: the offset at which it is taken to end.
    uint64_t end = UINT64_MAX;
  };

  static absl::StatusOr<InputFile> Open(const std::string& path);
  static absl::StatusOr<InputFile> Open(const std::string& path, const Position& position,
                                        const Options& options);

  // Returns how many bytes it read: at most `size`, and 0 only at the end of the file.
  absl::StatusOr<size_t> Read(void* out, size_t size);
  // As Read, but it stops short only at the end of the file.
  absl::StatusOr<size_t> Fill(std::span<unsigned char> out);

  // Where the next Read starts.
  Position Tell() const;

 private:
  InputFile() = default;

  absl::Status OpenSource(const std::string& path);
  // Takes the file's SeekableCopy for its source. Returns how many bytes are left to pass over.
  absl::StatusOr<uint64_t> OpenCopy(const std::string& path, uint64_t skip);
  absl::Status Refill();
  absl::StatusOr<size_t> Decompress(std::span<unsigned char> out);

  Options options_;
  // One of these is set. A local file is read as a stream, since it may be a pipe.
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  std::shared_ptr<const blob::Reader> object_;
  // The file's bytes from offset_ on are in buffer_ from start_ on.
  uint64_t offset_ = 0;
  std::vector<unsigned char> buffer_;
  size_t start_ = 0;
  // Null for a plain file, which has no use for position_ either.
  std::unique_ptr<Decompressor> decompressor_;
  Position position_;
};

}  // namespace kvtrain
