#include "worker/data/text/line_reader.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/strip.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr unsigned kReadBytes = 128 << 10;
constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Searches a piece at a time, or a file with only CRs would be searched to its end for every line.
const char* FindEnding(const char* begin, const char* end) {
  constexpr ptrdiff_t kPiece = 512;
  for (; begin < end; begin += std::min(kPiece, end - begin)) {
    const absl::string_view piece(begin, std::min(kPiece, end - begin));
    const size_t feed = piece.find('\n');
    const size_t found = std::min(feed, piece.substr(0, feed).find('\r'));
    if (found != absl::string_view::npos) return begin + found;
  }
  return end;
}

}  // namespace

absl::StatusOr<LineReader> LineReader::Open(const std::string& path, const std::string& encoding) {
  return Open(path, encoding, Bookmark(), {});
}

absl::StatusOr<LineReader> LineReader::Open(const std::string& path, const std::string& encoding,
                                            const Bookmark& start,
                                            const InputFile::Options& options) {
  KVTRAIN_ASSIGN(InputFile file, InputFile::Open(path, start.position, options));
  LineReader lines(std::move(file), options.keeps_marks);
  if (!encoding.empty())
    KVTRAIN_TRY(lines.StartDecoder(path, encoding, !start.position.is_start()));
  lines.last_read_ = start.position;
  lines.undecoded_ = lines.undecoded_before_last_read_ = start.undecoded;
  for (size_t left = start.bytes_after; left > 0 && !lines.at_end_;) {
    KVTRAIN_TRY(lines.Refill());
    lines.start_ = std::min(left, lines.buffer_.size());
    left -= lines.start_;
  }
  lines.after_return_ = start.after_return;
  lines.line_number_ = start.lines_before;
  return lines;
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
    length = FindEnding(line + length, line + available) - line;
    if (length > kMaxLineBytes) {
      return Invalid("the line is longer than ", kMaxLineBytes >> 20, " MiB");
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

// The buffer is refilled only when a line's end is missing, so the next line always starts within
// the last read.
LineReader::Bookmark LineReader::Mark() const {
  return {last_read_, start_ - last_read_start_, after_return_, line_number_,
          undecoded_before_last_read_};
}

// The first line may say how to read the rest, as UTF-16's byte-order mark does.
absl::Status LineReader::StartDecoder(const std::string& path, const std::string& encoding,
                                      bool in_middle) {
  KVTRAIN_ASSIGN(Decoder decoder, Decoder::Open(encoding));
  Decoder& started = decoder_.emplace(std::move(decoder));
  if (!in_middle) return absl::OkStatus();
  KVTRAIN_ASSIGN(InputFile file, InputFile::Open(path));
  std::string opening(kReadBytes, '\0');
  KVTRAIN_ASSIGN(const size_t count, file.Read(opening.data(), kReadBytes));
  opening.resize(std::min(count, std::min(count, opening.find_first_of("\r\n")) + 1));
  std::string unused;
  return started.Decode(opening, /*at_end=*/false, unused);
}

absl::Status LineReader::Refill() {
  buffer_.erase(0, std::exchange(start_, 0));
  last_read_start_ = buffer_.size();
  if (keeps_marks_) {
    last_read_ = file_.Tell();
    undecoded_before_last_read_ = undecoded_;
  }
  std::string& bytes = decoder_ ? undecoded_ : buffer_;
  const size_t size_before = bytes.size();
  bytes.resize(size_before + kReadBytes);
  KVTRAIN_ASSIGN(const size_t count, file_.Read(&bytes[size_before], kReadBytes));
  bytes.resize(size_before + count);
  if (decoder_) KVTRAIN_TRY(decoder_->Decode(undecoded_, count == 0, buffer_));
  at_end_ = count == 0 && undecoded_.empty();
  return absl::OkStatus();
}

}  // namespace kvtrain
