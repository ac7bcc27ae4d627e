#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "worker/data/text/decoder.h"
#include "worker/data/text/input_file.h"

namespace kvtrain {

// The lines of a text file, which end in LF, CRLF or CR, as UTF-8. An empty `encoding` means that
// the file is UTF-8 already. Errors give only the cause.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = 64 << 20;

  // The position of the start of a line. By default, of the first.
  struct Bookmark {
    InputFile::Position position;
    size_t bytes_after = 0;
    bool after_return = false;
    size_t lines_before = 0;
    // Bytes from before `position` that had yet to be decoded.
    std::string undecoded;
  };

  static absl::StatusOr<LineReader> Open(const std::string& path, const std::string& encoding = {});
  // With `options.keeps_marks`, Mark() may be called.
  static absl::StatusOr<LineReader> Open(const std::string& path, const std::string& encoding,
                                         const Bookmark& start, const InputFile::Options& options);

  // The next line without its ending, valid until the next call; nothing at the end of the file.
  absl::StatusOr<std::optional<absl::string_view>> Next();

  // The number of the line last returned or failed on, counted from 1.
  size_t line_number() const { return line_number_; }

  // The position of the line that Next() will return.
  Bookmark Mark() const;

 private:
  LineReader(InputFile file, bool keeps_marks)
      : file_(std::move(file)), keeps_marks_(keeps_marks) {}

  absl::Status StartDecoder(const std::string& path, const std::string& encoding, bool in_middle);
  absl::Status Refill();

  InputFile file_;
  bool keeps_marks_;
  std::optional<Decoder> decoder_;
  std::string undecoded_;
  std::string buffer_;
  size_t start_ = 0;
  // Where the last read started, in the file and in the buffer.
  InputFile::Position last_read_;
  size_t last_read_start_ = 0;
  std::string undecoded_before_last_read_;
  bool at_end_ = false;
  bool after_return_ = false;
  size_t line_number_ = 0;
};

}  // namespace kvtrain
