#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct gzFile_s;

namespace kvtrain {

// A file that is plain or gzip. Errors give the cause, and leave it to the caller to say where.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // Returns how many bytes it read: at most `size`, and 0 only at the end of the file.
  absl::StatusOr<size_t> Read(void* out, unsigned size);

 private:
  explicit InputFile(gzFile_s* file);

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

// The lines of a UTF-8 file, which end in LF, CRLF or CR.
class LineReader {
 public:
  static constexpr size_t kMostLineBytes = 64 << 20;

  explicit LineReader(InputFile file) : file_(std::move(file)) {}

  // The next line without its ending, valid until the next call; nothing at the end of the file.
  absl::StatusOr<std::optional<absl::string_view>> Next();

  // Of the line last returned or failed on, from 1.
  size_t line_number() const { return line_number_; }

 private:
  absl::Status Refill();

  InputFile file_;
  std::string buffer_;
  size_t start_ = 0;
  bool at_end_ = false;
  bool after_return_ = false;
  size_t line_number_ = 0;
};

}  // namespace kvtrain
