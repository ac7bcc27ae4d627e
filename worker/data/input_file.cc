#include "worker/data/input_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/strip.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr unsigned kReadBytes = 256 << 10;
constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

InputFile::InputFile(gzFile_s* file) : file_(file, gzclose) {}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return Invalid(std::strerror(errno));
  gzbuffer(file, kReadBytes / 2);
  return InputFile(file);
}

absl::StatusOr<size_t> InputFile::Read(void* out, unsigned size) {
  const int count = gzread(file_.get(), out, size);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  // What came before a cut is delivered first, so that the error names the line of the cut.
  if (count >= 0 && (error == Z_OK || (error == Z_BUF_ERROR && count > 0))) return count;
  if (error == Z_ERRNO) return Invalid(std::strerror(errno));
  return Invalid(error == Z_BUF_ERROR ? "the gzip data is cut off" : "the gzip data is damaged");
}

absl::StatusOr<std::optional<absl::string_view>> LineReader::Next() {
  ++line_number_;
  size_t length = 0;
  for (;;) {
    if (start_ < buffer_.size() && std::exchange(after_return_, false) && buffer_[start_] == '\n') {
      ++start_;
    }
    const char* line = buffer_.data() + start_;
    const size_t available = buffer_.size() - start_;
    length = std::find_if(line + length, line + available,
                          [](char c) { return c == '\n' || c == '\r'; }) -
             line;
    if (length > kMostLineBytes) {
      return Invalid("the line is longer than ", kMostLineBytes >> 20, " MiB");
    }
    if (length < available || (at_end_ && length > 0)) {
      after_return_ = line[length] == '\r';
      start_ += std::min(length + 1, available);
      return absl::StripPrefix({line, length}, kByteOrderMark);
    }
    if (at_end_) return std::nullopt;
    KVTRAIN_TRY(Refill());
  }
}

absl::Status LineReader::Refill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kReadBytes);
  KVTRAIN_ASSIGN(const size_t count, file_.Read(&buffer_[kept], kReadBytes));
  buffer_.resize(kept + count);
  at_end_ = count == 0;
  return absl::OkStatus();
}

}  // namespace kvtrain
