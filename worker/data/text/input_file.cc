#include "worker/data/text/input_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>
#include <span>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr size_t kBufferBytes = 32 << 10;
// Requests for an object grow, so that a short block reads little past its end.
constexpr size_t kMinRequestBytes = 256 << 10;
constexpr size_t kMaxRequestBytes = 4 << 20;
constexpr int kGzipWindow = 16 + MAX_WBITS;
constexpr unsigned char kGzipMagic[] = {0x1f, 0x8b};

}  // namespace

class InputFile::Inflater {
 public:
  Inflater() { Check(inflateInit2(&stream, kGzipWindow)); }
  Inflater(const Inflater& other) : in_member(other.in_member) {
    Check(inflateCopy(&stream, const_cast<z_stream*>(&other.stream)));
  }
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
  // A file may be several gzip members in a row.
  bool in_member = false;

 private:
  static void Check(int result) {
    if (result != Z_OK) throw std::bad_alloc();
  }
};

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  return Open(path, Position());
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path, const Position& position) {
  InputFile input;
  input.offset_ = position.offset;
  if (blob::IsRemote(path)) {
    auto object = blob::OpenReader(path);
    if (absl::IsNotFound(object.status())) return Invalid("there is no such object");
    KVTRAIN_ASSIGN(input.object_, std::move(object));
  } else {
    input.file_.reset(std::fopen(path.c_str(), "rbe"));
    if (!input.file_ ||
        (position.offset > 0 &&
         fseeko(input.file_.get(), static_cast<off_t>(position.offset), SEEK_SET) != 0)) {
      return Invalid(std::strerror(errno));
    }
  }
  KVTRAIN_TRY(input.Refill());
  if (position.inflater) {
    input.inflater_ = std::make_shared<Inflater>(*position.inflater);
  } else if (position.offset == 0 && input.buffer_.size() >= sizeof(kGzipMagic) &&
             std::memcmp(input.buffer_.data(), kGzipMagic, sizeof(kGzipMagic)) == 0) {
    input.inflater_ = std::make_shared<Inflater>();
  }
  return input;
}

absl::StatusOr<size_t> InputFile::Read(void* out, unsigned size) {
  if (inflater_) return Inflate(out, size);
  if (start_ == buffer_.size()) KVTRAIN_TRY(Refill());
  const size_t count = std::min<size_t>(size, buffer_.size() - start_);
  std::copy_n(buffer_.data() + start_, count, static_cast<unsigned char*>(out));
  start_ += count;
  offset_ += count;
  return count;
}

InputFile::Position InputFile::Tell() const {
  return {offset_, inflater_ ? std::make_shared<Inflater>(*inflater_) : nullptr};
}

absl::Status InputFile::Refill() {
  if (object_) {
    const uint64_t wanted = std::clamp(2 * buffer_.size(), kMinRequestBytes, kMaxRequestBytes);
    buffer_.resize(std::min(wanted, object_->size() - std::min(offset_, object_->size())));
    start_ = 0;
    return object_->ReadAt(offset_, std::as_writable_bytes(std::span(buffer_)));
  }
  buffer_.resize(kBufferBytes);
  buffer_.resize(std::fread(buffer_.data(), 1, buffer_.size(), file_.get()));
  start_ = 0;
  return std::ferror(file_.get()) == 0 ? absl::OkStatus() : Invalid(std::strerror(errno));
}

absl::StatusOr<size_t> InputFile::Inflate(void* out, unsigned size) {
  z_stream& stream = inflater_->stream;
  stream.next_out = static_cast<unsigned char*>(out);
  stream.avail_out = size;
  // The bytes before a truncation are delivered first, so that the error names its line.
  while (stream.avail_out == size && size > 0) {
    if (start_ == buffer_.size()) KVTRAIN_TRY(Refill());
    // As gzip does, this ignores padding after the last member.
    if (!inflater_->in_member && (buffer_.empty() || buffer_[start_] != kGzipMagic[0])) break;
    const size_t available = buffer_.size() - start_;
    stream.next_in = buffer_.data() + start_;
    stream.avail_in = static_cast<unsigned>(available);
    const int result = inflate(&stream, Z_NO_FLUSH);
    start_ += available - stream.avail_in;
    offset_ += available - stream.avail_in;
    inflater_->in_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END) {
      inflateReset(&stream);
    } else if (result != Z_OK) {
      return Invalid(result == Z_BUF_ERROR ? "the gzip data is cut off"
                                           : "the gzip data is damaged");
    }
  }
  return size - stream.avail_out;
}

}  // namespace kvtrain
